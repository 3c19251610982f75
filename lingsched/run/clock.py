"""A place in a run, from which a schedule's amounts are turned into steps."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from lingsched import limits, units
from lingsched.errors import ConfigError, InvalidValueError, under
from lingsched.run.facts import Run, missing
from lingsched.units import Amount


@dataclass(frozen=True)
class Clock:
    """Keeps time as a fraction and rounds only its answers, so that rounding never adds up.

    Attributes:
        run: The facts.
        time: The place, in steps from the start of the run.
        end: Where the run ends, if that is known.
        repeats: Whether the place comes round again, as inside a cycle.
        must_fit: Whether it is an error to plan beyond `end`.
    """

    run: Run
    time: Fraction = Fraction(0)
    end: Fraction | None = None
    repeats: bool = False
    must_fit: bool = True

    @classmethod
    def of(cls, run: Run | None) -> "Clock":
        """The start of a run, or of one about which nothing is known."""
        if not isinstance(run, Run | None):
            with under("run"):
                raise InvalidValueError("a lingsched.Run", run)
        return cls(run, end=run.end) if run else _NO_RUN

    @property
    def step(self) -> int:
        """The first step at or after this place."""
        return math.ceil(self.time)

    @property
    def knows_end(self) -> bool:
        """Whether there is such a thing as the rest of the run."""
        return self.end is not None and not self.repeats

    def after(self, length: float | str) -> "Clock":
        """The place at which `length` more has been consumed."""
        return self._moved(units.parse(length), 1)

    def before(self, length: float | str) -> "Clock":
        """The place from which `length` leads here."""
        return self._moved(units.parse(length), -1)

    def at(self, place: float | str) -> "Clock":
        """The place that is this far from the start of the run."""
        if self.repeats:
            raise ConfigError("counts from the start of the run, and is inside a cycle. Use length")
        return replace(self, time=Fraction(0)).after(place)

    def run_end(self, *lengths: float | str | None) -> "Clock":
        """The end of the run, to count `lengths` back from. A `%` is of its whole steps."""
        if self.repeats:
            raise ConfigError("needs a length, since it is inside a cycle. Give it one")
        if self.end is None:
            raise missing("length", "the rest of the run")
        has_share = any(units.parse(length or 0).unit == "%" for length in lengths)
        return replace(self, time=Fraction(math.ceil(self.end)) if has_share else self.end)

    def repeating(self) -> "Clock":
        """This place as the start of something that repeats."""
        return replace(self, time=Fraction(self.step), repeats=True)

    def steps(self, length: float | str) -> float:
        """The whole steps in a length that starts here. A plain number stays as it is."""
        return self.after(length).step - self.step if isinstance(length, str) else length

    def period(self, length: float | str) -> float:
        """The steps, with their fraction, in a length that repeats from here."""
        if not isinstance(length, str):
            return length
        steps = self.repeating().after(length).time - self.step
        return int(steps) if steps.denominator == 1 else float(steps)

    def describe(self, *written: float | str | None) -> str:
        """The place in steps, and in the units of the run's length and of `written`."""
        used = (units.parse(text or 0).unit for text in (*written, self.run.params.length))
        others = [str(Amount(self._consumed(u), u)) for u in dict.fromkeys(used) if u != "steps"]
        return f"step {self.step:,}" + (f" ({', '.join(others)})" if others else "")

    def _consumed(self, unit: str) -> Fraction:
        return self.time / self._percent() if unit == "%" else self.run.consumed(self.time, unit)

    def _percent(self) -> Fraction:
        if self.end is None:
            raise missing("length", "%")
        return Fraction(math.ceil(self.end), 100)

    def _moved(self, length: Amount, sign: int) -> "Clock":
        size, unit = length
        if unit == "%":
            size, unit = size * self._percent(), "steps"
        if self.repeats and not self.run.is_steady(unit, self.step):
            raise ConfigError(
                f"repeats while the batch size changes, so {length} is no fixed number of steps. "
                "Give it in steps or %, or start it after the last change"
            )
        time = self.run.time_at(Amount(self.run.consumed(self.time, unit) + sign * size, unit))
        return replace(self, time=min(time, Fraction(limits.LAST_STEP)))


_NO_RUN = Clock(Run())
