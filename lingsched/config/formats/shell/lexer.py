"""Splits shell code into words and operators.

`shlex` does not fit: it drops the quotes that decide what is expanded, and knows no `$(...)`.
"""

import re
from typing import NamedTuple, TypeAlias

from lingsched.config.formats.shell.values import Budget, Code, Piece, Value, unknown
from lingsched.errors import ConfigError

_SKIPPED = re.compile(r"(?:[ \t]+|\\\n)*(?:#.*)?")
_PLACEHOLDER = re.compile(r"<[A-Za-z][^<>\n]{0,200}(?<!\s)>")
_REDIRECTION = re.compile(r"\d{0,3}(<<<|<<-?|&>>?|[<>]&|>[>|]|<>|[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|[|&]?|;;&?|;&?|[&()\n]")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"(\w+|[@*])(?:\[([@*]|\d{1,9})\])?(:?[-=?+]|(?=\}))", re.ASCII)
_EDITED = re.compile(r"\$\{(\w+)", re.ASCII)
# Of the text that an unknown value is written as: the characters in its name, and in `made_of`.
_MOST_SHOWN = 40
_MOST_KEPT = 2000
# By what ends the text: a run of characters that stand for themselves.
_PLAIN = {
    "": re.compile(r"""[^ \t\n;&|()<>"'`$\\]+"""),
    '"': re.compile(r'[^"`$\\\n]+'),
    "}": re.compile(r"""[^}"'`$\\]+"""),
    ")": re.compile(r"""[^()"'`$\\]+"""),
}
_UP_TO = {"'": re.compile(r"[^']*'"), "`": re.compile(r"(?:[^`\\]|\\.)*`", re.DOTALL)}


class Text(NamedTuple):
    """What needs no looking up."""

    value: Value


class Variable(NamedTuple):
    """`$name`, or `${name[item]}` with an operator such as `:-` and its argument."""

    name: str
    line: int
    item: str = ""
    operator: str = ""
    argument: "tuple[Part, ...]" = ()


class Edited(NamedTuple):
    """Such as `${name//old/new}`, which is not worked out. `result` stands for it."""

    name: str
    result: Piece


class Arithmetic(NamedTuple):
    """`$((parts))`."""

    parts: "tuple[Part, ...]"
    line: int


class Quoted(NamedTuple):
    """What is not split at its blanks."""

    parts: "tuple[Part, ...]"


Part: TypeAlias = Text | Variable | Edited | Arithmetic | Quoted


class Token(NamedTuple):
    """A word as it is written, with its parts; or an operator, with none. The end has no text."""

    text: str
    line: int
    parts: tuple[Part, ...] = ()


class Lexer:
    """Gives the tokens of `code` one by one, without comments, redirections and here-documents."""

    def __init__(self, code: Code, budget: Budget) -> None:
        self._code = code
        self._text = code.text
        self._budget = budget
        self._at = 0
        self._here_ends: list[str] = []

    def next(self) -> Token:
        """The next token."""
        while True:
            self._take(_SKIPPED)
            start, line = self._at, self._code.line(self._at)
            self._budget.spend(line)
            redirection = (
                None if _PLACEHOLDER.match(self._text, start) else self._take(_REDIRECTION)
            )
            if redirection is None:
                break
            self._drop_target(redirection[1])
        if self._skip("(("):
            return Token("((", line, (self._arithmetic(line),))
        if self._take(_OPERATOR):
            operator = self._text[start : self._at]
            if operator == "\n":
                self._drop_here_documents()
            return Token(operator, line)
        parts = self._parts("")
        return Token(self._text[start : self._at], line, parts)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _skip(self, text: str) -> bool:
        found = self._text.startswith(text, self._at)
        if found:
            self._at += len(text)
        return found

    def _drop_target(self, operator: str) -> None:
        self._take(_SKIPPED)
        start = self._at
        self._parts("")
        if operator in ("<<", "<<-"):
            self._here_ends.append(re.sub(r"""["'\\]""", "", self._text[start : self._at]))

    def _drop_here_documents(self) -> None:
        for last_line in self._here_ends:
            while self._at < len(self._text):
                start = self._at
                self._at = self._text.find("\n", start) + 1 or len(self._text)
                if self._text[start : self._at].strip() == last_line:
                    break
        self._here_ends = []

    def _literal(self, start: int, end: int) -> Text:
        return Text(tuple(self._code.cut(start, end)))

    def _unclosed(self, closer: str, line: int) -> ConfigError:
        return self._budget.error(
            f"The script lacks the {closer} for what opens here. Add it", line
        )

    def _parts(self, closer: str, *, in_quotes: bool = False) -> tuple[Part, ...]:
        """The parts up to `closer`, which is passed; or, with none, up to the end of the word."""
        parts: list[Part] = []
        line = self._code.line(self._at)
        with self._budget.deeper(line):
            while not (closer and self._skip(closer)):
                self._budget.spend(line)
                part = self._part(closer, in_quotes=in_quotes or closer == '"')
                if part is None and closer:
                    raise self._unclosed(closer, line)
                if part is None:
                    break
                parts.append(part)
        return tuple(parts)

    def _part(self, closer: str, *, in_quotes: bool) -> Part | None:
        start, line = self._at, self._code.line(self._at)
        if self._take(_PLAIN[closer]) or (closer == '"' and self._skip("\n")):
            return self._literal(start, self._at)
        if self._skip("\\"):
            return self._escaped(in_quotes=in_quotes)
        if self._skip('"'):
            return Quoted(self._parts('"'))
        if self._skip("'"):
            return Quoted((self._literal(start + 1, self._pass("'", line)),))
        if self._skip("`"):
            self._pass("`", line)
            is_comment = self._text.startswith("`#", start)
            return Text(()) if is_comment else self._unknown(start, "is a command's output")
        if self._skip("$"):
            return self._expansion(start, line, in_quotes=in_quotes)
        if closer == ")" and self._skip("("):
            opener, inner = self._literal(start, self._at), self._parts(")")
            return Quoted((opener, *inner, self._literal(self._at - 1, self._at)))
        if self._skip("<(") or self._skip(">("):
            return self._output(start, line)
        # No shell takes `LR=<your rate>`, but published scripts are full of the like.
        if self._take(_PLACEHOLDER):
            return self._unknown(start, "is a placeholder")
        return None

    def _escaped(self, *, in_quotes: bool) -> Part:
        start = self._at
        if self._skip("\n") or start == len(self._text):
            return Text(())
        if in_quotes and self._text[start] not in '$`"\\':
            return self._literal(start - 1, start)
        self._at += 1
        return Quoted((self._literal(start, self._at),))

    def _pass(self, quote: str, line: int) -> int:
        """Goes past the closing quote, and gives its offset."""
        if not self._take(_UP_TO[quote]):
            raise self._unclosed(quote, line)
        return self._at - 1

    def _expansion(self, start: int, line: int, *, in_quotes: bool) -> Part:
        """What follows a `$`."""
        if self._skip("(("):
            return self._arithmetic(line)
        if self._skip("("):
            return self._output(start, line)
        if self._skip("{"):
            match = self._take(_BRACED)
            argument = self._parts("}", in_quotes=in_quotes)
            if match is None:
                result = self._unknown(start, "is worked out by the shell")
                edited = _EDITED.match(self._text, start)
                return Edited(edited[1], result.value[0]) if edited else result
            return Variable(match[1], line, match[2] or "", match[3], argument)
        match = self._take(_NAME)
        return Variable(match[0], line) if match else self._literal(start, self._at)

    def _arithmetic(self, line: int) -> Part:
        start = self._at - 2
        parts = self._parts(")")
        if self._skip(")"):
            return Arithmetic(parts, line)
        # It was a subshell inside brackets, as in `$((cd data; ls) | wc -l)`.
        return self._output(start, line)

    def _output(self, start: int, line: int) -> Text:
        depth = 1
        with self._budget.deeper(line):
            while depth:
                token = self.next()
                if not token.text:
                    raise self._unclosed(")", line)
                depth += {"(": 1, ")": -1}.get(token.text, 0)
        return self._unknown(start, "is a command's output")

    def _unknown(self, start: int, why: str) -> Text:
        written = " ".join(self._text[start : min(self._at, start + _MOST_SHOWN)].split())
        if self._at > start + _MOST_SHOWN:
            written += "..."
        [piece] = unknown(written, why, self._code.line(start))
        made_of = self._text[start : min(self._at, start + _MOST_KEPT)]
        self._budget.spend(piece.line, characters=len(made_of))
        return Text((piece._replace(made_of=made_of),))
