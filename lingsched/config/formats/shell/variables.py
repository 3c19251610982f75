"""A script's variables as far as they are known, and the words that they expand to."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from lingsched.config.formats.shell import arithmetic, values
from lingsched.config.formats.shell.lexer import Arithmetic, Edited, Part, Quoted, Text, Variable
from lingsched.config.formats.shell.values import BREAK, Budget, Piece, Value
from lingsched.errors import brief

ARGUMENTS = "@"
"""The name under which `$1`, `$2` and the rest are held, as one array."""

# Whether a name is exported is held as a variable too, so that it can depend on a branch.
_EXPORT = "export "
_ALL = "*"
_YES: Value = (Piece("yes", 0),)

_ASSIGNS = re.compile(r"\+\+|--|(?<![=!<>])=(?!=)|<<=|>>=")


def export_mark(name: str) -> str:
    """The variable that holds whether `name` is exported."""
    return _EXPORT + name


class Variables:
    """The variables at one point of a script.

    Args:
        given: Values from the user, which hold whatever the script assigns.
        budget: What the work is counted against.

    Attributes:
        used: The names that have been looked up.
    """

    def __init__(self, given: Mapping[str, str], budget: Budget) -> None:
        self.used: set[str] = set()
        self._given = given
        self._budget = budget
        self._values: ChainMap[str, Value] = ChainMap()

    def get(self, name: str) -> Value:
        """What has been assigned to a name, or nothing."""
        return self._values.get(name, ())

    def set(self, name: str, value: Value) -> None:
        """Assigns."""
        self._values[name] = value

    def is_assigned(self, name: str) -> bool:
        """Whether the script has given it a value, be that an empty one."""
        return name in self._values

    @property
    def depth(self) -> int:
        """How many blocks of `aside` are open."""
        return len(self._values.maps)

    def export(self, name: str, *, on: bool = True) -> None:
        """Says whether the programs that the script starts get this variable."""
        self.set(export_mark(name), _YES if on else ())

    def export_all(self, *, on: bool) -> None:
        """As `set -a` and `set +a`."""
        self.export(_ALL, on=on)

    def assign(self, name: str, value: Value) -> None:
        """As `set`, but under `set -a` it exports too."""
        self.set(name, value)
        mark = self.get(export_mark(_ALL))
        if mark and self.get(export_mark(name)) != _YES:
            self.set(export_mark(name), mark)

    def keep_only_exported(self, line: int) -> None:
        """Leaves what a new shell would begin with."""
        self._budget.spend(line, len(self._values))
        for name in list(filter(str.isidentifier, self._values)):
            mark = self.get(export_mark(name))
            if not mark:
                self.set(name, values.unknown(f"${name}", "is not exported", line, is_input=True))
            elif values.cause_of(mark):
                self.forget([name], "may not be exported to the shell", line)
        self.export_all(on=False)

    def forget(self, names: Iterable[str], why: str, line: int) -> None:
        """Assigns what cannot be known. `why` follows the name, as in `is read from a file`."""
        for name in names:
            self._budget.spend(line)
            self.set(name, values.unknown(f"${name}", f"{why} at line {line}", line))

    @contextmanager
    def aside(self) -> Iterator[dict[str, Value]]:
        """Gives the assignments of the block, which have no effect after it."""
        changes: dict[str, Value] = {}
        self._values.maps.insert(0, changes)
        try:
            yield changes
        finally:
            del self._values.maps[0]

    def merge(self, outcomes: Sequence[dict[str, Value]], place: str, line: int) -> None:
        """Makes the assignments of one of the `outcomes`, without knowing which."""
        for name in dict.fromkeys(name for changes in outcomes for name in changes):
            options = [changes.get(name, self.get(name)) for changes in outcomes]
            self._budget.spend(line, sum(1 + len(option) for option in options))
            self.set(name, values.one_of(options, f"${name} depends on {place}"))

    def words(self, parts: Sequence[Part], line: int) -> list[Value]:
        """The arguments that one written word becomes."""
        return values.words_of(self._budget.take(self._split(parts), line))

    def whole(self, parts: Sequence[Part], line: int) -> Value:
        """One written word as a single value, as in an assignment."""
        pieces = self._joined(parts, line)
        return tuple(Piece(" ", line) if piece is BREAK else piece for piece in pieces)

    def _split(self, parts: Sequence[Part]) -> Iterator[Piece]:
        for part in parts:
            value = self._expand(part)
            yield from value if isinstance(part, Quoted) else values.split_at_blanks(value)

    def _joined(self, parts: Sequence[Part], line: int) -> Value:
        with self._budget.deeper(line):
            return self._budget.take((each for part in parts for each in self._expand(part)), line)

    def _expand(self, part: Part) -> Value:
        self._budget.spend(0)
        if isinstance(part, Text):
            return part.value
        if isinstance(part, Quoted):
            # An empty piece keeps `""` a word.
            return self._joined(part.parts, 0) or (Piece("", 0),)
        if isinstance(part, Arithmetic):
            return self._calculate(part)
        if isinstance(part, Edited):
            return self._edit(part)
        value = self._substitute(part)
        if "@" in (part.name, part.item):
            # Even in quotes, each item of an array is a word.
            return tuple(_as_items(piece) for piece in value)
        return value

    def _edit(self, part: Edited) -> Value:
        result = part.result
        before = self._look_up(part.name, "@", result.line)
        texts = [result.made_of, values.text_of(before), *(piece.made_of for piece in before)]
        self._budget.spend(result.line, characters=sum(map(len, texts)))
        return (result._replace(made_of=" ".join(texts), may_split="[@]" in result.made_of),)

    def _look_up(self, name: str, index: str, line: int) -> Value:
        self.used.add(name)
        if name in self._given:
            return (Piece(self._given[name], line),)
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
        # In an array that may have other items, any of them may be the one.
        if values.cause_of(value) and name != ARGUMENTS:
            return value
        items, position = values.words_of(value), int(index or 0)
        for item in items[:position]:
            if values.cause_of(item):
                return values.unknown(written, "follows an argument that is not known", line)
        return items[position] if position < len(items) else ()

    def _substitute(self, variable: Variable) -> Value:
        name, line = variable.name, variable.line
        value = self._look_up(name, variable.item, line)
        if variable.operator.endswith("+"):
            return self._alternative(variable, value)
        if not variable.operator.endswith(("-", "=")):
            return value
        is_input = len(value) == 1 and value[0].is_input
        may_be_empty = not any(piece.text and not piece.cause for piece in value)
        if not is_input and not (may_be_empty and variable.operator.startswith(":")):
            return value
        default = self._joined(variable.argument, line)
        if is_input:
            shown = brief(values.text_of(default))
            doubt = f"{value[0].name} is not set, so it has its default {shown}"
            value = tuple(each if each is BREAK else _doubted(each, doubt) for each in default)
            # An empty default still stands for whatever flags the user may add.
            value = value or (Piece("", line, doubt=doubt, name=f"${name}"),)
        elif cause := values.cause_of(value):
            value = values.uncertain(values.joined([value, default]), cause)
        else:
            value = default
        if variable.operator.endswith("="):
            self.assign(name, value)
        return value

    def _alternative(self, variable: Variable, value: Value) -> Value:
        """`${name:+text}` is the text if the variable has a `value`, and otherwise nothing."""
        line = variable.line
        text = self._joined(variable.argument, line)
        doubt = values.doubts_of(value)
        if any(piece.text and not piece.cause for piece in value):
            return tuple(each if each is BREAK else _doubted(each, doubt) for each in text)
        cause = values.cause_of(value)
        if not cause and variable.operator == "+":
            cause = f"${variable.name} may be empty or not set"
        if not cause and doubt:
            cause = f"${variable.name} is empty only by default"
        return values.uncertain(text, cause) if cause else ()

    def _calculate(self, part: Arithmetic) -> Value:
        line = part.line
        pieces = list(self._joined(part.parts, line))
        expression = values.text_of(tuple(pieces))
        if _ASSIGNS.search(expression):
            self.forget(arithmetic.NAME.findall(expression), "is changed by a sum", line)

        def number_in(name: re.Match[str]) -> str:
            value = self._budget.take(self._look_up(name[0], "", line), line)
            pieces.extend(value)
            return f"({values.text_of(value)})"

        number = arithmetic.value_of(arithmetic.NAME.sub(number_in, expression))
        if cause := values.cause_of(pieces):
            return (Piece(values.UNKNOWN, line, cause),)
        if number is None:
            cause = f"the sum {brief(expression.strip())} is not worked out"
            return (Piece(values.UNKNOWN, line, cause),)
        return (Piece(str(number), line, doubt=values.doubts_of(pieces)),)


def _as_items(piece: Piece) -> Piece:
    return piece._replace(may_split=True) if piece.text == values.UNKNOWN else piece


def _doubted(piece: Piece, doubt: str) -> Piece:
    return piece._replace(doubt=values.doubts_of([piece._replace(doubt=doubt), piece]))
