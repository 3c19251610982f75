"""A script's variables, as far as they are known, and the expansion of words and arithmetic."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from lingsched.config.formats.shell import values
from lingsched.config.formats.shell.parser import (
    Arithmetic,
    Literal,
    Quoted,
    StringOperation,
    Variable,
    WordPart,
)
from lingsched.config.formats.shell.values import WORD_BREAK, Piece, Value
from lingsched.errors import ConfigError, brief
from lingsched.limits import Budget, check_depth

ARGUMENTS = "@"
"""The variable that stores `$1`, `$2` and so on, as one array."""

# Whether a name is exported is stored as a variable too, so that it can depend on a branch.
_EXPORT_PREFIX = "export "
_ALL_VARIABLES = "*"
_EXPORTED: Value = (Piece("yes", 0),)

IDENTIFIER = re.compile(r"(?<![\w#])[A-Za-z_]\w*", re.ASCII)

# A shell reads a number with a leading 0 as octal, which is left as unknown.
_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")
_TOKEN = re.compile(r"\w+|\*\*|\S")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%": 2, "**": 3}
_MAX_EXPRESSION_LENGTH = 1000
_ASSIGNMENT_OPERATOR = re.compile(r"\+\+|--|(?<![=!<>])=(?!=)|<<=|>>=")


def export_flag(name: str) -> str:
    """Returns the pseudo-variable that records whether `name` is exported."""
    return _EXPORT_PREFIX + name


class Variables:
    """The variables at one point of a script.

    Args:
        overrides: Values from the user, which take precedence over the script's assignments.
        budget: Limits the work of expansion.

    Attributes:
        used: The names that have been looked up.
    """

    def __init__(self, overrides: Mapping[str, str], budget: Budget) -> None:
        self.used: set[str] = set()
        self._overrides = overrides
        self._budget = budget
        self._values: ChainMap[str, Value] = ChainMap()

    def get(self, name: str) -> Value:
        """Returns a variable's value, which is empty if the variable is unset."""
        return self._values.get(name, ())

    def set(self, name: str, value: Value) -> None:
        """Sets a variable in the innermost scope."""
        self._values[name] = value

    def is_assigned(self, name: str) -> bool:
        """Whether the script has assigned a value to `name`, even an empty one."""
        return name in self._values

    @property
    def depth(self) -> int:
        """The number of open scopes."""
        return len(self._values.maps)

    def export(self, name: str, *, on: bool = True) -> None:
        """Sets whether child processes inherit this variable."""
        self.set(export_flag(name), _EXPORTED if on else ())

    def export_all(self, *, on: bool) -> None:
        """Implements `set -a` and `set +a`."""
        self.export(_ALL_VARIABLES, on=on)

    def assign(self, name: str, value: Value) -> None:
        """Like `set`, but also exports the variable if `set -a` is in effect."""
        self.set(name, value)
        flag = self.get(export_flag(_ALL_VARIABLES))
        if flag and self.get(export_flag(name)) != _EXPORTED:
            self.set(export_flag(name), flag)

    def exported(self, names: Iterable[str]) -> dict[str, Value]:
        """Returns the values of those of these variables that a command would inherit."""
        return {name: self.get(name) for name in names if self.get(export_flag(name))}

    def keep_only_exported(self, line: int) -> None:
        """Invalidates every variable that a child shell would not inherit."""
        self._budget.spend(line, len(self._values))
        for name in list(filter(str.isidentifier, self._values)):
            flag = self.get(export_flag(name))
            if not flag:
                self.set(name, values.unknown(f"${name}", "is not exported", line, is_input=True))
            elif values.first_cause(flag):
                self.invalidate([name], "may not be exported to the shell", line)
        self.export_all(on=False)

    def invalidate(self, names: Iterable[str], reason: str, line: int) -> None:
        """Marks variables as unknown. `reason` follows the name, as in `is read from a file`."""
        for name in names:
            self._budget.spend(line)
            self.set(name, values.unknown(f"${name}", f"{reason} at line {line}", line))

    @contextmanager
    def child_scope(self) -> Iterator[dict[str, Value]]:
        """Yields a dict that collects the block's assignments, which have no effect after it."""
        changes: dict[str, Value] = {}
        self._values.maps.insert(0, changes)
        try:
            yield changes
        finally:
            del self._values.maps[0]

    def merge(self, outcomes: Sequence[dict[str, Value]], location: str, line: int) -> None:
        """Merges the assignments of alternative branches, any one of which may have run."""
        for name in dict.fromkeys(name for changes in outcomes for name in changes):
            options = [changes.get(name, self.get(name)) for changes in outcomes]
            self._budget.spend(line, sum(1 + len(option) for option in options))
            self.set(name, values.merge_alternatives(options, f"${name} depends on {location}"))

    def expand_words(self, parts: Sequence[WordPart], line: int) -> list[Value]:
        """Expands one word into arguments, with word splitting."""
        return values.split_words(values.collect(self._budget, self._expand_and_split(parts), line))

    def expand_unsplit(self, parts: Sequence[WordPart], line: int) -> Value:
        """Expands one word into a single value, as in an assignment."""
        pieces = self._expand_parts(parts, line)
        return tuple(Piece(" ", line) if piece is WORD_BREAK else piece for piece in pieces)

    def _expand_and_split(self, parts: Sequence[WordPart]) -> Iterator[Piece]:
        for part in parts:
            value = self._expand(part)
            yield from value if isinstance(part, Quoted) else values.split_at_whitespace(value)

    def _expand_parts(self, parts: Sequence[WordPart], line: int) -> Value:
        with self._budget.nested(line):
            return values.collect(
                self._budget, (each for part in parts for each in self._expand(part)), line
            )

    def _expand(self, part: WordPart) -> Value:
        self._budget.spend(0)
        if isinstance(part, Literal):
            return part.value
        if isinstance(part, Quoted):
            # An empty piece keeps `""` a word.
            return self._expand_parts(part.parts, 0) or (Piece("", 0),)
        if isinstance(part, Arithmetic):
            return self._expand_arithmetic(part)
        if isinstance(part, StringOperation):
            return self._expand_string_operation(part)
        value = self._expand_variable(part)
        if "@" in (part.name, part.item):
            # Even in quotes, each item of an array is a word.
            return tuple(_mark_splittable(piece) for piece in value)
        return value

    def _expand_string_operation(self, part: StringOperation) -> Value:
        result = part.result
        before = self._look_up(part.name, "@", result.line)
        texts = [
            result.derived_from,
            values.to_text(before),
            *(piece.derived_from for piece in before),
        ]
        self._budget.spend(result.line, characters=sum(map(len, texts)))
        return (
            result._replace(derived_from=" ".join(texts), may_split="[@]" in result.derived_from),
        )

    def _look_up(self, name: str, index: str, line: int) -> Value:
        self.used.add(name)
        if name in self._overrides:
            return (Piece(self._overrides[name], line),)
        written = f"${name[:40]}"
        if name == "*" or name.isdigit():
            index = str(int(name[:9]) - 1) if name.isdigit() else name
            name = ARGUMENTS
        if name not in self._values or index == "-1":
            return values.unknown(written, "is not set in the script", line, is_input=True)
        value = self._values[name]
        self._budget.spend(line, len(value))
        if index in ("@", "*") or (name == ARGUMENTS and not index):
            return value
        # In an array that may have other items, any item may be at this index.
        if values.first_cause(value) and name != ARGUMENTS:
            return value
        items, position = values.split_words(value), int(index or 0)
        for item in items[:position]:
            if values.first_cause(item):
                return values.unknown(written, "follows an argument that is not known", line)
        return items[position] if position < len(items) else ()

    def _expand_variable(self, variable: Variable) -> Value:
        name, line = variable.name, variable.line
        value = self._look_up(name, variable.item, line)
        if variable.operator.endswith("+"):
            return self._expand_alternative(variable, value)
        if not variable.operator.endswith(("-", "=")):
            return value
        is_input = len(value) == 1 and value[0].is_input
        may_be_empty = not any(piece.text and not piece.cause for piece in value)
        if not is_input and not (may_be_empty and variable.operator.startswith(":")):
            return value
        default = self._expand_parts(variable.argument, line)
        if is_input:
            shown = brief(values.to_text(default))
            assumption = f"{value[0].name} is not set, so it has its default {shown}"
            value = tuple(
                each if each is WORD_BREAK else _add_assumption(each, assumption)
                for each in default
            )
            # An empty default still stands for whatever flags the user may add.
            value = value or (Piece("", line, assumption=assumption, name=f"${name}"),)
        elif cause := values.first_cause(value):
            value = values.mark_uncertain(values.join_words([value, default]), cause)
        else:
            value = default
        if variable.operator.endswith("="):
            self.assign(name, value)
        return value

    def _expand_alternative(self, variable: Variable, value: Value) -> Value:
        """`${name:+text}` is the text if the variable has a `value`, and otherwise nothing."""
        line = variable.line
        text = self._expand_parts(variable.argument, line)
        assumption = values.join_assumptions(value)
        if any(piece.text and not piece.cause for piece in value):
            return tuple(
                each if each is WORD_BREAK else _add_assumption(each, assumption) for each in text
            )
        cause = values.first_cause(value)
        if not cause and variable.operator == "+":
            cause = f"${variable.name} may be empty or not set"
        if not cause and assumption:
            cause = f"${variable.name} is empty only by default"
        return values.mark_uncertain(text, cause) if cause else ()

    def _expand_arithmetic(self, part: Arithmetic) -> Value:
        line = part.line
        pieces = list(self._expand_parts(part.parts, line))
        expression = values.to_text(tuple(pieces))
        if _ASSIGNMENT_OPERATOR.search(expression):
            self.invalidate(IDENTIFIER.findall(expression), "is changed by arithmetic", line)

        def substitute(name: re.Match[str]) -> str:
            value = values.collect(self._budget, self._look_up(name[0], "", line), line)
            pieces.extend(value)
            return f"({values.to_text(value)})"

        number = evaluate_arithmetic(IDENTIFIER.sub(substitute, expression))
        if cause := values.first_cause(pieces):
            return (Piece(values.UNKNOWN, line, cause),)
        if number is None:
            cause = f"cannot evaluate {brief(f'$(({expression.strip()}))')}"
            return (Piece(values.UNKNOWN, line, cause),)
        return (Piece(str(number), line, assumption=values.join_assumptions(pieces)),)


def _mark_splittable(piece: Piece) -> Piece:
    return piece._replace(may_split=True) if piece.text == values.UNKNOWN else piece


def _add_assumption(piece: Piece, assumption: str) -> Piece:
    return piece._replace(
        assumption=values.join_assumptions([piece._replace(assumption=assumption), piece])
    )


def evaluate_arithmetic(expression: str) -> int | None:
    """Evaluates integers, parentheses and `+ - * / % **` as a shell does, or returns None.

    >>> [evaluate_arithmetic(text) for text in ("(1 - 8) / 2", "2 ** 3 ** 2", "1 > 2")]
    [-3, 512, None]
    """
    if len(expression) > _MAX_EXPRESSION_LENGTH:
        return None
    tokens = ["", *reversed(_TOKEN.findall(expression))]
    try:
        number = _parse_expression(tokens, min_precedence=1, depth=0)
    except (ArithmeticError, ConfigError):
        return None
    return number if tokens == [""] else None


def _parse_expression(tokens: list[str], min_precedence: int, depth: int) -> int:
    """Evaluates by precedence climbing. `tokens` is reversed, and is consumed from its end."""
    number = _parse_operand(tokens, depth + 1)
    while _PRECEDENCE.get(tokens[-1], 0) >= min_precedence:
        operator = tokens.pop()
        # Only `**` is right-associative.
        right = _parse_expression(
            tokens, min(_PRECEDENCE[operator] + 1, _PRECEDENCE["**"]), depth + 1
        )
        number = _OPERATIONS[operator](number, right)
        if abs(number) >= 2**63:
            raise OverflowError
    return number


def _parse_operand(tokens: list[str], depth: int) -> int:
    token = tokens.pop()
    check_depth(depth)
    if token == "-":
        return -_parse_operand(tokens, depth + 1)
    if token == "(":
        number = _parse_expression(tokens, 1, depth)
        if tokens.pop() == ")":
            return number
    if _NUMBER.fullmatch(token):
        return int(token)
    raise ArithmeticError


def _quotient(left: int, right: int) -> int:
    """Divides, rounding toward 0."""
    magnitude = abs(left) // abs(right)
    return magnitude if (left < 0) == (right < 0) else -magnitude


def _power(base: int, exponent: int) -> int:
    if not 0 <= exponent < 64:
        raise OverflowError
    return int(base**exponent)


_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": lambda left, right: left + right,
    "-": lambda left, right: left - right,
    "*": lambda left, right: left * right,
    "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": _power,
}
