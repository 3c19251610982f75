"""Parses shell code: a lexer for words and operators, and a parser for statements.

`shlex` is not enough: it drops the quotes that control expansion, and does not support `$(...)`.
"""

import re
from typing import NamedTuple, TypeAlias

from lingsched.config.formats.shell.values import Code, Piece, Value, unknown
from lingsched.errors import ConfigError, brief
from lingsched.limits import Budget

ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<index>\[[^\]]*\])?(?P<append>\+?)=", re.ASCII)

_CASE_ENDS = (";;", ";&", ";;&", "esac")
_CLOSERS = {"then", "elif", "else", "fi", "do", "done", "}", ")", *_CASE_ENDS}

_BLANKS_AND_COMMENT = re.compile(r"(?:[ \t]+|\\\n)*(?:#.*)?")
_PLACEHOLDER = re.compile(r"<[A-Za-z][^<>\n]{0,200}(?<!\s)>")
_REDIRECTION = re.compile(r"\d{0,3}(<<<|<<-?|&>>?|[<>]&|>[>|]|<>|[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|[|&]?|;;&?|;&?|[&()\n]")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"(\w+|[@*])(?:\[([@*]|\d{1,9})\])?(:?[-=?+]|(?=\}))", re.ASCII)
_OPERATION_TARGET = re.compile(r"\$\{(\w+)", re.ASCII)
# How much of an unknown value's source text is kept in its `name`, and in its `derived_from`.
_MAX_NAME_LENGTH = 40
_MAX_DERIVED_FROM_LENGTH = 2000
# A run of characters with no special meaning, by the delimiter that closes the enclosing text.
_LITERAL_RUN = {
    "": re.compile(r"""[^ \t\n;&|()<>"'`$\\]+"""),
    '"': re.compile(r'[^"`$\\\n]+'),
    "}": re.compile(r"""[^}"'`$\\]+"""),
    ")": re.compile(r"""[^()"'`$\\]+"""),
}
_THROUGH_CLOSING_QUOTE = {
    "'": re.compile(r"[^']*'"),
    "`": re.compile(r"(?:[^`\\]|\\.)*`", re.DOTALL),
}


class Literal(NamedTuple):
    """A part of a word that needs no expansion."""

    value: Value


class Variable(NamedTuple):
    """`$name`, or `${name[item]}` with an operator such as `:-` and its argument."""

    name: str
    line: int
    item: str = ""
    operator: str = ""
    argument: "tuple[WordPart, ...]" = ()


class StringOperation(NamedTuple):
    """An expansion such as `${name//old/new}`. It is not evaluated, so `result` is unknown."""

    name: str
    result: Piece


class Arithmetic(NamedTuple):
    """`$((parts))`."""

    parts: "tuple[WordPart, ...]"
    line: int


class Quoted(NamedTuple):
    """Parts that are exempt from word splitting."""

    parts: "tuple[WordPart, ...]"


WordPart: TypeAlias = Literal | Variable | StringOperation | Arithmetic | Quoted


class Token(NamedTuple):
    """A word with its parts, or an operator with none. At the end of the input, `text` is empty."""

    text: str
    line: int
    parts: tuple[WordPart, ...] = ()


class _Lexer:
    """Tokenizes `code` on demand, skipping comments, redirections and here-documents."""

    def __init__(self, code: Code, budget: Budget) -> None:
        self._code = code
        self._text = code.text
        self._budget = budget
        self._position = 0
        self._heredoc_delimiters: list[str] = []

    def next(self) -> Token:
        """Consumes and returns the next token."""
        while True:
            self._match(_BLANKS_AND_COMMENT)
            start, line = self._position, self._code.line(self._position)
            self._budget.spend(line)
            redirection = (
                None if _PLACEHOLDER.match(self._text, start) else self._match(_REDIRECTION)
            )
            if redirection is None:
                break
            self._skip_redirection_target(redirection[1])
        if self._skip("(("):
            return Token("((", line, (self._arithmetic(line),))
        if self._match(_OPERATOR):
            operator = self._text[start : self._position]
            if operator == "\n":
                self._skip_heredocs()
            return Token(operator, line)
        parts = self._parts("")
        return Token(self._text[start : self._position], line, parts)

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._position)
        if match:
            self._position = match.end()
        return match

    def _skip(self, text: str) -> bool:
        found = self._text.startswith(text, self._position)
        if found:
            self._position += len(text)
        return found

    def _skip_redirection_target(self, operator: str) -> None:
        self._match(_BLANKS_AND_COMMENT)
        start = self._position
        self._parts("")
        if operator in ("<<", "<<-"):
            self._heredoc_delimiters.append(
                re.sub(r"""["'\\]""", "", self._text[start : self._position])
            )

    def _skip_heredocs(self) -> None:
        for delimiter in self._heredoc_delimiters:
            while self._position < len(self._text):
                start = self._position
                self._position = self._text.find("\n", start) + 1 or len(self._text)
                if self._text[start : self._position].strip() == delimiter:
                    break
        self._heredoc_delimiters = []

    def _literal(self, start: int, end: int) -> Literal:
        return Literal(tuple(self._code.slice(start, end)))

    def _unclosed(self, closer: str, line: int) -> ConfigError:
        problem = f"The script lacks the closing {closer} for what opens here. Add it"
        return ConfigError(problem, source=self._budget.source(line))

    def _parts(self, closer: str, *, in_quotes: bool = False) -> tuple[WordPart, ...]:
        """Parses parts through `closer` or, if that is empty, to the end of the word."""
        parts: list[WordPart] = []
        line = self._code.line(self._position)
        with self._budget.nested(line):
            while not (closer and self._skip(closer)):
                self._budget.spend(line)
                part = self._part(closer, in_quotes=in_quotes or closer == '"')
                if part is None and closer:
                    raise self._unclosed(closer, line)
                if part is None:
                    break
                parts.append(part)
        return tuple(parts)

    def _part(self, closer: str, *, in_quotes: bool) -> WordPart | None:
        start, line = self._position, self._code.line(self._position)
        if self._match(_LITERAL_RUN[closer]) or (closer == '"' and self._skip("\n")):
            return self._literal(start, self._position)
        if self._skip("\\"):
            return self._escaped(in_quotes=in_quotes)
        if self._skip('"'):
            return Quoted(self._parts('"'))
        if self._skip("'"):
            return Quoted((self._literal(start + 1, self._skip_past_quote("'", line)),))
        if self._skip("`"):
            self._skip_past_quote("`", line)
            is_comment = self._text.startswith("`#", start)
            return Literal(()) if is_comment else self._unknown(start, "is a command's output")
        if self._skip("$"):
            return self._expansion(start, line, in_quotes=in_quotes)
        if closer == ")" and self._skip("("):
            opener, inner = self._literal(start, self._position), self._parts(")")
            return Quoted((opener, *inner, self._literal(self._position - 1, self._position)))
        if self._skip("<(") or self._skip(">("):
            return self._command_substitution(start, line)
        # `LR=<your rate>` is not valid shell, but published scripts often have such placeholders.
        if self._match(_PLACEHOLDER):
            return self._unknown(start, "is a placeholder")
        return None

    def _escaped(self, *, in_quotes: bool) -> WordPart:
        start = self._position
        if self._skip("\n") or start == len(self._text):
            return Literal(())
        if in_quotes and self._text[start] not in '$`"\\':
            return self._literal(start - 1, start)
        self._position += 1
        return Quoted((self._literal(start, self._position),))

    def _skip_past_quote(self, quote: str, line: int) -> int:
        """Advances past the closing quote, and returns its offset."""
        if not self._match(_THROUGH_CLOSING_QUOTE[quote]):
            raise self._unclosed(quote, line)
        return self._position - 1

    def _expansion(self, start: int, line: int, *, in_quotes: bool) -> WordPart:
        """Parses what follows a `$`."""
        if self._skip("(("):
            return self._arithmetic(line)
        if self._skip("("):
            return self._command_substitution(start, line)
        if self._skip("{"):
            match = self._match(_BRACED)
            argument = self._parts("}", in_quotes=in_quotes)
            if match is None:
                result = self._unknown(start, "is an expansion that lingsched does not evaluate")
                target = _OPERATION_TARGET.match(self._text, start)
                return StringOperation(target[1], result.value[0]) if target else result
            return Variable(match[1], line, match[2] or "", match[3], argument)
        match = self._match(_NAME)
        return Variable(match[0], line) if match else self._literal(start, self._position)

    def _arithmetic(self, line: int) -> WordPart:
        start = self._position - 2
        parts = self._parts(")")
        if self._skip(")"):
            return Arithmetic(parts, line)
        # It was a command substitution with a subshell, as in `$((cd data; ls) | wc -l)`.
        return self._command_substitution(start, line)

    def _command_substitution(self, start: int, line: int) -> Literal:
        depth = 1
        with self._budget.nested(line):
            while depth:
                token = self.next()
                if not token.text:
                    raise self._unclosed(")", line)
                depth += {"(": 1, ")": -1}.get(token.text, 0)
        return self._unknown(start, "is a command's output")

    def _unknown(self, start: int, reason: str) -> Literal:
        written = " ".join(
            self._text[start : min(self._position, start + _MAX_NAME_LENGTH)].split()
        )
        if self._position > start + _MAX_NAME_LENGTH:
            written += "..."
        [piece] = unknown(written, reason, self._code.line(start))
        derived_from = self._text[start : min(self._position, start + _MAX_DERIVED_FROM_LENGTH)]
        self._budget.spend(piece.line, characters=len(derived_from))
        return Literal((piece._replace(derived_from=derived_from),))


class Array(NamedTuple):
    """`NAME=(items)`, where `head` is the text before the parenthesis."""

    head: Token
    items: list[Token]


class Command(NamedTuple):
    """Any assignments, and then a program and its arguments."""

    words: list[Token | Array]
    line: int


class Branch(NamedTuple):
    """Runs exactly one of the `options`. `keyword` is `if`, `case`, `&&` or `||`."""

    options: "list[Block]"
    keyword: str
    line: int


class Loop(NamedTuple):
    """Runs `body` any number of times. `variable` is that of a `for` loop, or empty."""

    variable: str
    body: "Block"
    line: int


class Subshell(NamedTuple):
    """Runs `body` and then discards its assignments."""

    body: "Block"
    line: int


class Function(NamedTuple):
    """A function definition."""

    name: str
    body: "Block"
    line: int


Statement: TypeAlias = Command | Branch | Loop | Subshell | Function
Block: TypeAlias = list[Statement]


def parse(code: Code, budget: Budget) -> Block:
    """Parses `code` into statements."""
    return _Parser(code, budget).block("") if code.text else []


class _Parser:
    def __init__(self, code: Code, budget: Budget) -> None:
        self._budget = budget
        self._lexer = _Lexer(code, budget)
        self._token = self._lexer.next()

    def block(self, *closers: str) -> Block:
        """Parses statements up to one of the `closers`, which is not consumed."""
        statements: Block = []
        with self._budget.nested(self._token.line):
            while True:
                self._skip_any("\n", ";")
                if self._token.text in closers:
                    return statements
                if not self._token.text or self._token.text in _CLOSERS:
                    raise self._unexpected(closers[-1])
                line = self._token.line
                chain = self._and_or_list()
                statements += [Subshell(chain, line)] if self._skip("&") else chain

    def _advance(self) -> Token:
        token, self._token = self._token, self._lexer.next()
        return token

    def _skip(self, *texts: str) -> bool:
        found = self._token.text in texts
        if found:
            self._advance()
        return found

    def _skip_any(self, *texts: str) -> None:
        while self._skip(*texts):
            pass

    def _words_until(self, closer: str) -> list[Token]:
        """Consumes tokens through `closer`, and returns the words among them."""
        tokens = []
        while not self._skip(closer):
            if not self._token.text:
                raise self._unexpected(closer)
            tokens.append(self._advance())
        return [token for token in tokens if token.parts]

    def _block_through(self, closer: str) -> Block:
        statements = self.block(closer)
        self._advance()
        return statements

    def _unexpected(self, expected: str = "") -> ConfigError:
        found = f"has {brief(self._token.text)}" if self._token.text else "ends"
        where = f"where {expected!r} should come" if expected else "where a command should begin"
        problem = f"The script {found} {where}. Fix its syntax"
        return ConfigError(problem, source=self._budget.source(self._token.line))

    def _and_or_list(self) -> Block:
        statements = self._pipeline()
        while self._token.text in ("&&", "||"):
            operator = self._advance()
            self._skip_any("\n")
            statements.append(Branch([self._pipeline(), []], operator.text, operator.line))
        return statements

    def _pipeline(self) -> Block:
        line = self._token.line
        stages = [self._statement()]
        while self._skip("|", "|&"):
            self._skip_any("\n")
            stages.append(self._statement())
        return stages[0] if len(stages) == 1 else [Subshell(stage, line) for stage in stages]

    def _statement(self) -> Block:
        self._skip_any("!", "time")
        line = self._token.line
        if self._skip("if"):
            return self._if(line)
        if self._skip("case"):
            return [self._case(line)]
        if self._skip("for", "select"):
            variable = self._advance().text
            while not (self._skip("do") or self._token.text == "{"):
                if not self._advance().text:
                    raise self._unexpected("do")
            body = self._block_through("}" if self._skip("{") else "done")
            return [Loop(variable, body, line)]
        if self._skip("while", "until"):
            return [Loop("", self._block_through("do") + self._block_through("done"), line)]
        if self._skip("{"):
            return self._block_through("}")
        if self._skip("("):
            return [Subshell(self._block_through(")"), line)]
        if self._skip("[["):
            self._words_until("]]")
            return []
        if self._skip("function"):
            return [self._function(self._advance())]
        return [self._command(line)]

    def _if(self, line: int) -> Block:
        condition = self._block_through("then")
        options = [self.block("elif", "else", "fi")]
        while self._skip("elif"):
            options.append(self._block_through("then") + self.block("elif", "else", "fi"))
        options.append(self.block("fi") if self._skip("else") else [])
        self._advance()
        return [*condition, Branch(options, "if", line)]

    def _case(self, line: int) -> Branch:
        self._words_until("in")
        options = []
        has_default = False
        self._skip_any("\n")
        while not self._skip("esac"):
            has_default |= any(pattern.text == "*" for pattern in self._words_until(")"))
            options.append(self.block(*_CASE_ENDS))
            self._skip_any(";;", ";&", ";;&", "\n")
        return Branch(options if has_default else [*options, []], "case", line)

    def _function(self, name: Token) -> Function:
        if self._skip("(") and not self._skip(")"):
            raise self._unexpected(")")
        self._skip_any("\n")
        with self._budget.nested(name.line):
            return Function(name.text, self._statement(), name.line)

    def _command(self, line: int) -> Command | Function:
        words: list[Token | Array] = []
        while self._token.parts:
            word = self._advance()
            if ASSIGNMENT.fullmatch(word.text) and self._skip("("):
                words.append(Array(word, self._words_until(")")))
            elif not words and self._token.text == "(":
                return self._function(word)
            else:
                words.append(word)
        if self._token.text == "(":
            raise self._unexpected("\n")
        return Command(words, line)
