"""Groups a shell's tokens into commands, branches, loops and functions."""

import re
from typing import NamedTuple, TypeAlias

from lingsched.config.formats.shell.lexer import Lexer, Token
from lingsched.config.formats.shell.values import Budget, Code
from lingsched.errors import ConfigError, brief

ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<index>\[[^\]]*\])?(?P<adds>\+?)=", re.ASCII)

_CASE_ENDS = (";;", ";&", ";;&", "esac")
_CLOSERS = {"then", "elif", "else", "fi", "do", "done", "}", ")", *_CASE_ENDS}


class Array(NamedTuple):
    """`NAME=(items)`, of which `head` is all before the bracket."""

    head: Token
    items: list[Token]


class Command(NamedTuple):
    """Any assignments, and then a program and its arguments."""

    words: list[Token | Array]
    line: int


class Choice(NamedTuple):
    """Exactly one of the `options` is run. `keyword` is such as `if` or `&&`."""

    options: "list[Block]"
    keyword: str
    line: int


class Loop(NamedTuple):
    """`body` is run any number of times, with `variable` changing if it has one."""

    variable: str
    body: "Block"
    line: int


class Subshell(NamedTuple):
    """What `body` assigns does not outlast it."""

    body: "Block"
    line: int


class Function(NamedTuple):
    """A definition."""

    name: str
    body: "Block"
    line: int


Statement: TypeAlias = Command | Choice | Loop | Subshell | Function
Block: TypeAlias = list[Statement]


def parse(code: Code, budget: Budget) -> Block:
    """The statements in `code`."""
    return _Parser(code, budget).block("") if code.text else []


class _Parser:
    def __init__(self, code: Code, budget: Budget) -> None:
        self._budget = budget
        self._lexer = Lexer(code, budget)
        self._token = self._lexer.next()

    def block(self, *closers: str) -> Block:
        """The statements up to one of the `closers`, which is not passed."""
        statements: Block = []
        with self._budget.deeper(self._token.line):
            while True:
                self._skip_any("\n", ";")
                if self._token.text in closers:
                    return statements
                if not self._token.text or self._token.text in _CLOSERS:
                    raise self._unexpected(closers[-1])
                line = self._token.line
                chain = self._chain()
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

    def _up_to(self, closer: str) -> list[Token]:
        """The words before `closer`, which is passed."""
        tokens = []
        while not self._skip(closer):
            if not self._token.text:
                raise self._unexpected(closer)
            tokens.append(self._advance())
        return [token for token in tokens if token.parts]

    def _block_with(self, closer: str) -> Block:
        statements = self.block(closer)
        self._advance()
        return statements

    def _unexpected(self, expected: str = "") -> ConfigError:
        found = f"has {brief(self._token.text)}" if self._token.text else "ends"
        where = f"where {expected!r} should come" if expected else "where a command should begin"
        return self._budget.error(f"The script {found} {where}. Mend its syntax", self._token.line)

    def _chain(self) -> Block:
        statements = self._pipeline()
        while self._token.text in ("&&", "||"):
            operator = self._advance()
            self._skip_any("\n")
            statements.append(Choice([self._pipeline(), []], operator.text, operator.line))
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
            body = self._block_with("}" if self._skip("{") else "done")
            return [Loop(variable, body, line)]
        if self._skip("while", "until"):
            return [Loop("", self._block_with("do") + self._block_with("done"), line)]
        if self._skip("{"):
            return self._block_with("}")
        if self._skip("("):
            return [Subshell(self._block_with(")"), line)]
        if self._skip("[["):
            self._up_to("]]")
            return []
        if self._skip("function"):
            return [self._function(self._advance())]
        return [self._command(line)]

    def _if(self, line: int) -> Block:
        condition = self._block_with("then")
        options = [self.block("elif", "else", "fi")]
        while self._skip("elif"):
            options.append(self._block_with("then") + self.block("elif", "else", "fi"))
        options.append(self.block("fi") if self._skip("else") else [])
        self._advance()
        return [*condition, Choice(options, "if", line)]

    def _case(self, line: int) -> Choice:
        self._up_to("in")
        options = []
        has_default = False
        self._skip_any("\n")
        while not self._skip("esac"):
            has_default |= any(pattern.text == "*" for pattern in self._up_to(")"))
            options.append(self.block(*_CASE_ENDS))
            self._skip_any(";;", ";&", ";;&", "\n")
        return Choice(options if has_default else [*options, []], "case", line)

    def _function(self, name: Token) -> Function:
        if self._skip("(") and not self._skip(")"):
            raise self._unexpected(")")
        self._skip_any("\n")
        with self._budget.deeper(name.line):
            return Function(name.text, self._statement(), name.line)

    def _command(self, line: int) -> Command | Function:
        words: list[Token | Array] = []
        while self._token.parts:
            word = self._advance()
            if ASSIGNMENT.fullmatch(word.text) and self._skip("("):
                words.append(Array(word, self._up_to(")")))
            elif not words and self._token.text == "(":
                return self._function(word)
            else:
                words.append(word)
        if self._token.text == "(":
            raise self._unexpected("\n")
        return Command(words, line)
