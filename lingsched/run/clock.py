"""A position in a run, from which a schedule's amounts are converted to steps."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from lingsched import limits, units
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.run.conversion import missing_field_error
from lingsched.run.facts import Run
from lingsched.units import Amount


@dataclass(frozen=True)
class Clock:
    """A position in a run. A schedule's Params get one in `_Place` and `_ChildClocks`.

    How many steps `400 examples` take depends on where they begin, if the batch size changes. A
    clock stores its position as an exact fraction and rounds only its results, so rounding errors
    never accumulate. It is immutable: a method that moves it returns a new clock.

    A length or a position is a number of steps, or text such as `2%` or `5 epochs`. Every method
    that takes one raises a `ConfigError` if the run lacks a field that the unit needs.

    >>> run = Run(length=1000, batch_size=[{"size": 10, "until": 100}, {"size": 40}])
    >>> start = Clock.of(run)
    >>> start.steps("400 examples"), start.after(100).steps("400 examples")
    (40, 10)

    Attributes:
        run: The run that amounts are converted with.
        time: The position, in steps from the start of the run.
        end: Where the run ends, in steps, if that is known.
        repeats: Whether the position recurs, as inside a cycle.
        must_fit: Whether it is an error to plan beyond `end`. False for the original schedule of a
            `Branch`, whose later steps are never taken.
    """

    run: Run
    time: Fraction = Fraction(0)
    end: Fraction | None = None
    repeats: bool = False
    must_fit: bool = True

    @classmethod
    def of(cls, run: Run | None) -> "Clock":
        """Returns the clock at step 0.

        Args:
            run: The run, or None if nothing is known about it.

        Raises:
            ConfigError: `run` is anything else.
        """
        if run is None:
            return _NO_RUN
        if not isinstance(run, Run):
            with error_path("run"):
                raise InvalidValueError("a lingsched.Run", run)
        return cls(run, end=run.end)

    @property
    def step(self) -> int:
        """The first whole step at or after this position."""
        return math.ceil(self.time)

    @property
    def knows_end(self) -> bool:
        """Whether `run_end` is defined: the run has a length, and this clock does not repeat."""
        return self.end is not None and not self.repeats

    def after(self, length: float | str) -> "Clock":
        """Returns the clock at the end of something that begins here.

        Args:
            length: How long it lasts.
        """
        return self._advance(units.parse(length), direction=1)

    def before(self, length: float | str) -> "Clock":
        """Returns the clock at the beginning of something that ends here. It may be before step 0.

        Args:
            length: How long it lasts.
        """
        return self._advance(units.parse(length), direction=-1)

    def at(self, place: float | str) -> "Clock":
        """Returns the clock at an absolute position in the run.

        Args:
            place: The distance from the start of the run.

        Raises:
            ConfigError: This clock repeats, so an absolute position would be valid in only one
                period.
        """
        if self.repeats:
            raise ConfigError("counts from the start of the run, and is inside a cycle. Use length")
        return replace(self, time=Fraction(0)).after(place)

    def run_end(self, *lengths: float | str | None) -> "Clock":
        """Returns the clock at the end of the run.

        >>> Clock.of(Run(length=1000)).run_end("20%").before("20%").step
        800

        Args:
            *lengths: The lengths that the caller will subtract from the end. A `%` is a fraction of
                the run's whole steps, so if there is one the end is rounded up to a whole step too.

        Raises:
            ConfigError: The run has no length, or this clock repeats.
        """
        if self.repeats:
            raise ConfigError("needs a length, since it is inside a cycle. Give it one")
        if self.end is None:
            raise missing_field_error("length", "the rest of the run")
        if any(units.unit_of(length) == "%" for length in lengths):
            return replace(self, time=Fraction(math.ceil(self.end)))
        return replace(self, time=self.end)

    def repeating(self) -> "Clock":
        """Returns the clock for something that repeats from here. It is at the next whole step.

        That clock rejects a length in examples, tokens or epochs if a later change of batch size
        would make its number of steps differ between periods.
        """
        return replace(self, time=Fraction(self.step), repeats=True)

    def steps(self, length: float | str) -> float:
        """Returns the number to put in a field of the type `Steps`.

        Args:
            length: The length of an interval that begins here.

        Returns:
            For text, the whole steps from this clock's `step` to the end of the interval. A number
            is returned as it is.
        """
        if not isinstance(length, str):
            return length
        return self.after(length).step - self.step

    def period(self, length: float | str) -> float:
        """Returns the number to put in a field of the type `Period`.

        >>> Clock.of(Run(batch_size=400)).period("1k examples")
        2.5

        Args:
            length: The length of a period that repeats from here.

        Returns:
            For text, the steps with their fraction, so that the periods do not drift. A number is
            returned as it is.

        Raises:
            ConfigError: The periods would differ in length, since the batch size changes.
        """
        if not isinstance(length, str):
            return length
        return units.as_number(self.repeating().after(length).time - self.step)

    def describe(self, *written: float | str | None) -> str:
        """Formats this position for an error message.

        >>> Clock.of(Run(length="10 epochs", steps_per_epoch=200)).at(1500).describe("5%")
        'step 1,500 (75%, 7.5 epochs)'

        Args:
            *written: The amounts that the user wrote. The position is shown in their units, in the
                unit of the run's length, and in steps.
        """
        amounts = [*written, self.run.params.length]
        distinct_units = dict.fromkeys(units.unit_of(amount) for amount in amounts)
        others = [str(self._consumed(unit)) for unit in distinct_units if unit != "steps"]
        if not others:
            return f"step {self.step:,}"
        return f"step {self.step:,} ({', '.join(others)})"

    def _consumed(self, unit: str) -> Amount:
        if unit == "%":
            return Amount(self.time / self._steps_per_percent(), unit)
        return Amount(self.run.consumed(self.time, unit), unit)

    def _steps_per_percent(self) -> Fraction:
        # Uses this clock's `end`, not the run's: a `Branch` may give its original an earlier one.
        if self.end is None:
            raise missing_field_error("length", "%")
        return Fraction(math.ceil(self.end), 100)

    def _advance(self, length: Amount, direction: int) -> "Clock":
        """Returns the clock that is `length` later, or earlier if `direction` is -1."""
        if length.unit == "%":
            length = Amount(length.size * self._steps_per_percent(), "steps")
        if self.repeats and not self.run.is_steady(length.unit, self.step):
            raise ConfigError(
                f"repeats while the batch size changes, so {length} is not a fixed step count. "
                "Give it in steps or %, or start it after the last change"
            )
        consumed = self.run.consumed(self.time, length.unit) + direction * length.size
        time = self.run.time_at(Amount(consumed, length.unit))
        return replace(self, time=min(time, Fraction(limits.LAST_STEP)))


_NO_RUN = Clock(Run())
