"""Amounts as papers state them: `10k`, `2%`, `5 epochs`, `1.2M examples`, `375M tokens`."""

import re
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias

from lingsched import limits
from lingsched.errors import InvalidValueError, guess
from lingsched.hyperparams import checking
from lingsched.hyperparams.fields import Kind

UNITS = ("steps", "%", "epochs", "examples", "tokens")

_SCALES = {"": 1, "k": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
_SUFFIXES = {suffix.lower(): scale for suffix, scale in _SCALES.items()} | {"g": 10**9}
_AMOUNT = re.compile(
    r"(?P<number>[\d.][\d_.,]{0,40}(?:e[-+]?\d\d?)?) ?(?P<suffix>[kmbgt]?) ?"
    r"(?P<unit>%|steps?|epochs?|examples?|tokens?|)",
    re.ASCII,
)


class Amount(NamedTuple):
    """An exact quantity in one of the `UNITS`."""

    size: Fraction
    unit: str

    def __str__(self) -> str:
        if self.unit == "%":
            return f"{float(self.size):.6g}%"
        fitting = [s for s, scale in _SCALES.items() if abs(self.size) >= scale >= 10**6]
        suffix = fitting[-1] if fitting else ""
        unit = self.unit[:-1] if self.size == 1 else self.unit
        return f"{float(self.size / _SCALES[suffix]):,.{9 if suffix else 6}g}{suffix} {unit}"


def short(number: float) -> str:
    """A number in four digits, with the suffix that suits it."""
    suffix = max(
        (s for s, scale in _SCALES.items() if abs(number) >= scale),
        key=_SCALES.__getitem__,
        default="",
    )
    return f"{number / _SCALES[suffix]:.4g}{suffix}"


def parse(value: float | str, units: tuple[str, ...] = UNITS) -> Amount:
    """Reads a number or its text. Without a unit, it is in the first of `units`.

    >>> print(parse("0.3b Tokens"), "|", parse("10k"))
    300M tokens | 10,000 steps
    """
    if not isinstance(value, str):
        return Amount(Fraction(str(value)), units[0])
    match = _AMOUNT.fullmatch(" ".join(value.lower().split()))
    if match and checking.read_number(match["number"]) is not None:
        unit = next(u for u in (units[0], *UNITS) if u.startswith(match["unit"]))
        if unit in units:
            size = Fraction(match["number"].replace("_", "")) * _SUFFIXES[match["suffix"]]
            return Amount(size, unit)
    examples = ", ".join("2%" if unit == "%" else f"5 {unit}" for unit in units)
    word = value.lower().rpartition(" ")[2]
    likely = "" if match or word in UNITS else guess(word, units)
    fix = f"D{likely[1:]}".strip() if likely else ""
    raise InvalidValueError(f"a number, or an amount such as 10k, 2M, 1.5B, {examples}", value, fix)


def _conform(value: Any, units: tuple[str, ...] = UNITS) -> float | str:
    """A number, or the text of an amount as it was written."""
    if isinstance(value, str) and checking.read_number(value) is None:
        parse(value, units)
        return value.strip()
    number: float = checking.conform(value, float, from_file=True)
    if number != number:
        raise InvalidValueError(f"a number of {units[0]}", value)
    # People write inf or sys.maxsize for "never".
    number = max(-limits.LAST_STEP, min(number, limits.LAST_STEP))
    return int(number) if number % 1 == 0 else number


def _positive(*units: str) -> Any:
    def conform(value: Any) -> float | str:
        kept = _conform(value, units)
        if parse(kept, units).size <= 0:
            raise InvalidValueError("above 0", value)
        return kept

    return Annotated[float, Kind(" or ".join(units), conform)]


STEPS = Kind("steps", _conform)
PERIOD = Kind("period", _conform)

if TYPE_CHECKING:
    # A number once the Params are resolved, and until then perhaps text.
    Steps: TypeAlias = float | Any
    Period: TypeAlias = float | Any
    BatchSize: TypeAlias = float | str
    Tokens: TypeAlias = float | str
    Examples: TypeAlias = float | str
    StepCount: TypeAlias = float | str
else:
    Steps = Annotated[float, STEPS]
    """A place or a length. An amount becomes a whole number of steps."""
    Period = Annotated[float, PERIOD]
    """A length that repeats. It stays a fraction, so that repeats do not drift."""
    BatchSize = _positive("examples", "tokens")
    Tokens, Examples, StepCount = map(_positive, ("tokens", "examples", "steps"))
