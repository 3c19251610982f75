"""The explanation in which the run followed its plan, but with another value in one field."""

import functools
import re
import shlex
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing import settings, solving
from lingsched.analysis.auditing.faults import Fault, fault
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.settings import Setting
from lingsched.analysis.auditing.variants import Variants
from lingsched.curves import Curve
from lingsched.plan import round_numbers

ROWS_FOR_A_FIELD = 3
"""Some value of some field fits a spike of one or two rows."""

_SHORT_LIST = 8
_WORK_ALLOWED = 1_000_000
"""The most trials times the plan's number of settings, which is what one trial costs."""

_MOST_TRIALS = 20_000
_INDEX = re.compile(r"\[(\d+)\]")


class Change(NamedTuple):
    """A value for a setting, and the reading under which the log then matches."""

    setting: Setting
    value: float | str
    reading: Reading

    @property
    def digits(self) -> int:
        """The fewer there are, the likelier it is that someone wrote the value."""
        return 0 if isinstance(self.value, str) else round_numbers.count_digits(self.value)


class Search:
    """Looks for single changes to a plan, and gives up after a fixed amount of work.

    Attributes:
        variants: The plan.
        is_cut_short: Whether it has given up, so that some setting may not have been tried.
    """

    def __init__(self, variants: Variants) -> None:
        self.variants = variants
        self.is_cut_short = False
        self._settings = variants.settings()
        self._trials_left = min(_WORK_ALLOWED // (len(self._settings) + 1), _MOST_TRIALS)
        self._curves: dict[tuple[Setting, float | str], Curve | None] = {}

    def changes(self, readings: list[Reading], among: list[Setting] | None = None) -> list[Change]:
        """Each setting's change that explains every row, the likeliest first."""
        fit = readings[0].fit
        if not np.isfinite(fit.rates).all():
            return []
        for reading in readings:
            if np.count_nonzero(reading.fit.departing(reading.numbered_from)) < ROWS_FOR_A_FIELD:
                return []
        found = []
        for setting in self._relevant(readings[0]) if among is None else among:
            change = self._best_change(setting, readings)
            if change is not None:
                found.append(change)
        return sorted(found, key=lambda change: change.digits)

    def _relevant(self, reading: Reading) -> list[Setting]:
        """The settings, less those far down a list and away from where the log departs."""
        fit = reading.fit
        step = int(fit.steps[reading.rows_explained])
        marks = sorted(fit.curve.breakpoints(2 * step + 1), key=lambda mark: abs(mark.step - step))
        near = {int(index) for mark in marks[:2] for index in _INDEX.findall(mark.field)}
        kept = {*range(_SHORT_LIST), *(index + shift for index in near for shift in (-1, 0, 1, 2))}
        return [
            setting
            for setting in self._settings
            if kept.issuperset(map(int, _INDEX.findall(setting.path)))
            and self._has_effect(setting, reading)
        ]

    def _has_effect(self, setting: Setting, reading: Reading) -> bool:
        """Most keys of another tool's config have none, and each trial loads the file again."""
        if not setting.path.startswith("source."):
            return True
        fit = reading.fit
        steps = np.append(fit.steps[fit.screening_rows(0)], fit.steps[reading.rows_explained])
        value = setting.value or 0
        probes = (value * 2, value // 2) if setting.whole else (value / 2 or 0.1, value + 10)
        for probe in probes:
            curve = self._curve(setting, probe)
            if (
                curve is not None
                and (fit.against(curve).planned(steps) != fit.planned(steps)).any()
            ):
                return True
        return False

    def _best_change(self, setting: Setting, readings: list[Reading]) -> Change | None:
        found = [self._change(setting, reading) for reading in readings]
        changes = [change for change in found if change is not None]
        if changes and setting.unit not in ("", "steps"):
            # A warm-up of 200 steps is better not given as 9.18%.
            found = [self._change(setting.in_steps(), reading) for reading in readings]
            changes += [change for change in found if change is not None]
        return min(changes, key=lambda change: change.digits, default=None)

    def _change(self, setting: Setting, reading: Reading) -> Change | None:
        values: list[float | str] = list(setting.choices)
        if not values:
            guesses = settings.guesses(
                setting, reading.fit, reading.rows_explained, self.variants.run
            )
            trial = functools.partial(self._curve, setting)
            number = solving.solve(reading, trial, guesses, whole=setting.whole)
            values = [] if number is None else [number]
        for value in values:
            curve = self._curve(setting, value)
            if curve is not None:
                changed = reading.of(reading.fit.against(curve))
                if changed.matches:
                    return Change(setting, value, changed)
        return None

    def _curve(self, setting: Setting, value: float | str) -> Curve | None:
        if (setting, value) not in self._curves:
            if self._trials_left <= 0:
                self.is_cut_short = True
                return None
            self._trials_left -= 1
            self._curves[setting, value] = self.variants.curve(setting, value)
        return self._curves[setting, value]


def as_fault(changes: list[Change], from_step: int, made: tuple[str, ...] = ()) -> Fault:
    """The finding for the first of `changes`, which follows the overrides in `made`."""
    first, *others = changes
    override = first.setting.override(first.value)
    alternatives = [other.setting.override(other.value) for other in others]
    explanation = f"the run followed the plan with --set {shlex.quote(override)}"
    if alternatives:
        listed = " or ".join(shlex.quote(each) for each in alternatives)
        explanation += f" (the log cannot tell that from {listed})"
    return fault(
        "field",
        from_step,
        explanation,
        field=first.setting.path,
        value=first.setting.written(first.value),
        overrides=[*made, override],
        alternatives=[[*made, each] for each in alternatives],
    )
