"""Amounts as papers state them: `10k`, `2%`, `5 epochs`, `1.2M examples`, `375M tokens`.

A field of a schedule takes such text if its type is `Steps` or `Period`. `Instantiate` converts the
text to a number of steps, so `Curve` sees only numbers.

- `Steps` is for a position or a length. An amount becomes a whole number of steps.
- `Period` is for a length that repeats. It keeps its fraction, so that the repeats do not drift.

In `ExponentialDecay`, `begin` is `Steps` and `every` is a `Period`:

>>> from lingsched import Run, schedule
>>> p = schedule.ExponentialDecay.Params().Set(rate=0.5, begin="1k examples", every="1k examples")
>>> s = p.Instantiate(run=Run(batch_size=400))
>>> s.params.begin, s.params.every
(3, 2.5)
"""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias

from lingsched import limits
from lingsched.errors import InvalidValueError, guess
from lingsched.hyperparams import checking
from lingsched.hyperparams.fields import FieldType

__all__ = ["Amount", "Period", "Steps"]

UNITS = ("steps", "%", "epochs", "examples", "tokens")
BATCH_UNITS = ("examples", "tokens")

_PRINTED_SCALES = {"": 1, "k": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
# Text is lowercased before parsing, and G (giga) is accepted as B (billion).
_PARSED_SCALES = {suffix.lower(): scale for suffix, scale in _PRINTED_SCALES.items()} | {"g": 10**9}

# The number has few digits and a small exponent, so that no input creates a huge Fraction. A comma
# matches only so that `parse_number` can report a specific error for it.
_AMOUNT = re.compile(
    r"(?P<number>[\d.][\d_.,]{0,40}(?:e[-+]?\d\d?)?) ?(?P<suffix>[kmbgt]?) ?"
    r"(?P<unit>%|steps?|epochs?|examples?|tokens?|)",
    re.ASCII,
)


class Amount(NamedTuple):
    """An exact quantity with its unit, as `Run.time_at` takes it.

    >>> print(Amount(Fraction(375_000_000), "tokens"))
    375M tokens

    Attributes:
        size: The quantity.
        unit: `steps`, `%`, `epochs`, `examples` or `tokens`.
    """

    size: Fraction
    unit: str

    def __str__(self) -> str:
        if self.unit == "%":
            return f"{float(self.size):.6g}%"
        unit = self.unit.removesuffix("s") if self.size == 1 else self.unit
        if abs(self.size) < _PRINTED_SCALES["M"]:
            return f"{float(self.size):,.6g} {unit}"
        suffix = _largest_suffix(float(self.size))
        return f"{float(self.size / _PRINTED_SCALES[suffix]):,.9g}{suffix} {unit}"


def to_text(amount: Amount) -> int | str:
    """Formats an amount exactly, for a config. Its size must be a finite decimal.

    >>> to_text(parse("0.25T tokens")), to_text(parse("45000")), to_text(parse("1251"))
    ('250B tokens', '45k', 1251)
    """
    candidates = []
    for suffix, scale in _PRINTED_SCALES.items():
        size = amount.size / scale
        # 1251 is not 1.251k, but 14.8T needs its decimal.
        if not suffix or (size >= 1 and (10 * size).denominator == 1):
            candidates.append(f"{Decimal(size.numerator) / size.denominator:f}{suffix}")
    number = min(candidates, key=len)
    if amount.unit == "steps":
        return int(number) if number.isdigit() else number
    unit = amount.unit.removesuffix("s") if amount.size == 1 else amount.unit
    return f"{number}%" if unit == "%" else f"{number} {unit}"


def short(number: float) -> str:
    """Formats a number with at most four digits and a suffix, such as `1.235M`."""
    suffix = _largest_suffix(number)
    return f"{number / _PRINTED_SCALES[suffix]:.4g}{suffix}"


def _largest_suffix(number: float) -> str:
    for suffix, scale in reversed(_PRINTED_SCALES.items()):
        if abs(number) >= scale:
            return suffix
    return ""


def as_number(exact: Fraction) -> float:
    """Converts a fraction to an int if it is whole, otherwise to a float."""
    return int(exact) if exact.denominator == 1 else float(exact)


def parse(value: float | str, units: tuple[str, ...] = UNITS) -> Amount:
    """Parses a number, or an amount in one of `units`. The first unit is the default.

    >>> print(parse("0.3b Tokens"), "|", parse("10k"))
    300M tokens | 10,000 steps
    """
    if not isinstance(value, str):
        # Via `str`, so that 0.1 becomes exactly 1/10 rather than the nearest float.
        return Amount(Fraction(str(value)), units[0])
    match = _AMOUNT.fullmatch(" ".join(value.lower().split()))
    if match is None:
        raise _invalid_amount_error(value, units, _spelling_hint(value, units))
    unit = _plural(match["unit"]) if match["unit"] else units[0]
    if checking.parse_number(match["number"]) is None or unit not in units:
        raise _invalid_amount_error(value, units)
    number = Fraction(match["number"].replace("_", ""))
    return Amount(number * _PARSED_SCALES[match["suffix"]], unit)


def unit_of(written: float | str | None) -> str:
    """Returns the unit of a `Steps` field's value, or `steps` if it is unset."""
    return parse(written).unit if written else "steps"


def _plural(unit: str) -> str:
    return unit if unit in UNITS else f"{unit}s"


def _spelling_hint(text: str, units: tuple[str, ...]) -> str:
    """Returns a hint like `Did you mean epochs?` if the last word resembles a unit."""
    last_word = text.lower().rpartition(" ")[2]
    if last_word in UNITS:
        return ""
    return guess(last_word, units).strip().capitalize()


def _invalid_amount_error(text: str, units: tuple[str, ...], fix: str = "") -> InvalidValueError:
    examples = ", ".join("2%" if unit == "%" else f"5 {unit}" for unit in units)
    return InvalidValueError(f"a number, or an amount such as 10k, 2M, 1.5B, {examples}", text, fix)


def _coerce(value: object, units: tuple[str, ...] = UNITS) -> float | str:
    """Validates a field's value, and returns a number or the amount as it was written."""
    if isinstance(value, str) and checking.parse_number(value) is None:
        parse(value, units)  # Raises if it is not an amount.
        return value.strip()
    number: float = checking.coerce(value, float, from_file=True)
    if math.isnan(number):
        raise InvalidValueError(f"a number of {units[0]}", value)
    # People write inf or sys.maxsize for "never".
    number = max(-limits.LAST_STEP, min(number, limits.LAST_STEP))
    return int(number) if number % 1 == 0 else number


def _positive_amount_kind(*units: str) -> FieldType:
    def coerce(value: object) -> float | str:
        coerced = _coerce(value, units)
        if parse(coerced, units).size <= 0:
            raise InvalidValueError("above 0", value)
        return coerced

    return FieldType(" or ".join(units), coerce)


STEPS = FieldType("steps", _coerce)
PERIOD = FieldType("period", _coerce)

if TYPE_CHECKING:
    # `Any` stands for the text: a user may assign it, yet `Curve` must be able to do arithmetic.
    Steps: TypeAlias = float | Any
    Period: TypeAlias = float | Any
    BatchSize: TypeAlias = float | str
    Tokens: TypeAlias = float | str
    Examples: TypeAlias = float | str
    StepCount: TypeAlias = float | str
else:
    Steps = Annotated[float, STEPS]
    """The type of a field that takes a number of steps, or an amount such as `2%`."""
    Period = Annotated[float, PERIOD]
    """Like `Steps`, for a length that repeats. It keeps any fraction of a step."""
    # The types of `Run.Params` fields, which are never converted to steps.
    BatchSize = Annotated[float, _positive_amount_kind(*BATCH_UNITS)]
    Tokens = Annotated[float, _positive_amount_kind("tokens")]
    Examples = Annotated[float, _positive_amount_kind("examples")]
    StepCount = Annotated[float, _positive_amount_kind("steps")]
