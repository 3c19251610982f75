"""The end of a plan's last ramp, which a log may not show."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lingsched.analysis.inferring.forms import WarmedDecay
from lingsched.analysis.inferring.solving import Trial
from lingsched.plan.round_numbers import MOST_DIGITS, digits, nearest

_POWERS_OF_TIME = {"linear": 1, "one_minus_sqrt": 0.5}
"""The shapes that fall with a power of the time, so that any point on them could be their end."""

_ROUND_STEPS = np.unique(np.outer(10.0 ** np.arange(11), np.arange(1, 100)))
_DECADES_OF_FLOORS = 4
_ENDS_TRIED = 3


@dataclass(frozen=True)
class LastRamp:
    """The ramp with which a trial ends.

    Attributes:
        trial: The whole.
        shape: The ramp's shape.
        begin: The step at which it begins.
        length: The name of the number that is its last step.
        final: The name of the number that is its last rate.
    """

    trial: Trial
    shape: str
    begin: float
    length: str
    final: str

    @classmethod
    def of(cls, trial: Trial) -> "LastRamp | None":
        """The trial's last ramp, or None if it ends in something else."""
        form, numbers = trial.form, trial.numbers
        if isinstance(form, WarmedDecay):
            ramp = cls(trial, form.shape, form.begin(numbers), "length", "final")
        else:
            index = len(form.shapes) - 1
            begin = numbers.get(f"until.{index - 1}", 0)
            ramp = cls(trial, form.shapes[index], begin, f"until.{index}", f"to.{index}")
        return ramp if ramp.length in numbers and ramp.final in numbers else None

    def is_open(self, last_step: float) -> bool:
        """Whether it falls, and rows up to this step cannot tell how far it goes on."""
        if self.shape not in _POWERS_OF_TIME:
            return False
        return bool(self.trial.numbers[self.length] >= last_step - 1 and self._fall() > 0)

    def step_of(self, level: float) -> float:
        """Where an open ramp would reach a level."""
        share = 1 + (self.trial.numbers[self.final] - level) / self._fall()
        span = self.trial.numbers[self.length] - self.begin
        return float(self.begin + span * np.maximum(share, 0) ** (1 / _POWERS_OF_TIME[self.shape]))

    def ending_at(self, step: float) -> Trial:
        """The trial with this end for good. If the shape allows, the curve stays as it is."""
        numbers = dict(self.trial.numbers)
        if self.shape in _POWERS_OF_TIME:
            share = np.divide(step - self.begin, numbers[self.length] - self.begin)
            numbers[self.final] += float(self._fall() * (1 - share ** _POWERS_OF_TIME[self.shape]))
        return replace(self.trial, numbers=numbers).pinned(self.length, step)

    def ending_at_level(self, level: float) -> Trial:
        """The trial with this last rate for good, and an open ramp's curve as it is."""
        numbers = self.trial.numbers | {self.length: self.step_of(level)}
        return replace(self.trial, numbers=numbers).pinned(self.final, level)

    def round_ends(self, last_step: float, slack: float) -> list[Trial]:
        """An open ramp with the ends after this step that are roundest in both of their numbers."""
        zero = self.step_of(0)
        level = self.ending_at(last_step).numbers[self.final]
        if not 0 < level < math.inf:
            return []
        decades = math.floor(math.log10(level)) - np.arange(_DECADES_OF_FLOORS)
        floors = np.outer(10.0**decades, np.arange(1, 10)).ravel()
        steps = np.union1d(_ROUND_STEPS, np.round([self.step_of(floor) for floor in floors]))

        def length(end: Trial) -> int:
            final = end.numbers[self.final]
            counts = (n for n in range(1, MOST_DIGITS) if abs(nearest(final, n) - final) <= slack)
            # The floor counts twice, since a run's length is often unround and a floor seldom.
            return digits(end.numbers[self.length]) + 2 * next(counts, MOST_DIGITS)

        # Of ends that are equally round, the furthest comes first.
        later = steps[(steps > last_step) & (steps < zero)][::-1]
        return sorted(map(self.ending_at, later.tolist()), key=length)[:_ENDS_TRIED]

    def usual_floors(self, last_step: float) -> list[Trial]:
        """An unfinished cosine with floors of 0 and a tenth, and its rate at this step as it is."""
        form, numbers = self.trial.form, self.trial.numbers
        peak, rate = form.at(np.array([self.begin, last_step]), numbers)
        ends = []
        for floor in (0.0, nearest(peak / 10, 2)):
            done = np.arccos(2 * (rate - floor) / (peak - floor) - 1) / np.pi
            end = {self.length: float(self.begin + (last_step - self.begin) / done)}
            if done > 0:
                ends.append(replace(self.trial, numbers=numbers | end).pinned(self.final, floor))
        return ends

    def _fall(self) -> np.float64:
        """The ramp's height. A phase has no number for its first rate, so that is measured."""
        form, numbers = self.trial.form, self.trial.numbers
        if isinstance(form, WarmedDecay):
            return np.float64(numbers["peak"] - numbers["final"])
        step = (self.begin + numbers[self.length]) / 2
        [halfway] = form.at(np.array([step]), numbers)
        return np.float64(
            (halfway - numbers[self.final]) / (1 - 0.5 ** _POWERS_OF_TIME[self.shape])
        )
