"""Fits another value of one of the plan's fields to a log's rows."""

import re
from dataclasses import replace

import numpy as np

from lingsched.analysis.auditing import settings, solving
from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.segments import Behaviour, Segment
from lingsched.analysis.auditing.settings import Change, Setting
from lingsched.analysis.auditing.variants import Variant, Variants, changes_run
from lingsched.logs import Log

_SHORT_LIST = 8
_MAX_TRIALS = 20_000
_MAX_WORK = 1_000_000
"""The max trials times the plan's number of settings, which is what one trial costs."""

_MAX_STAGES_BUILT = 100_000
"""A trial that changes the run builds each stage of its batch ramp again, of up to thousands."""

_ROWS_PROBED = 48
_INDEX = re.compile(r"\[(\d+)\]")


class FieldSearch:
    """Looks for changes to a plan that fit a log, and gives up after a fixed amount of work.

    Attributes:
        is_cut_short: Whether it has given up, so that some setting may not have been tried.
    """

    def __init__(self, variants: Variants, log: Log) -> None:
        self.is_cut_short = False
        self._variants = variants
        self._log = log
        self._settings = variants.settings()
        self._trials_left = min(_MAX_WORK // (len(self._settings) + 1), _MAX_TRIALS)
        self._stages_left = _MAX_STAGES_BUILT
        self._stage_count = len(variants.run.batch_changes())
        self._built: dict[tuple[Change, ...], Variant | None] = {}

    def fit(self, fit: Fit, base: Behaviour, row: int, start: int) -> list[Segment]:
        """Returns a segment from `row` for each setting that helps, the likeliest first.

        Args:
            fit: The log.
            base: The behaviour to change.
            row: The first row that needs explaining.
            start: The first row that the change must reproduce.
        """
        found = []
        for setting in self._relevant(fit, base, row):
            segments = self._fit_setting(setting, fit, base, row, start)
            if segments and setting.unit not in ("", "steps"):
                # A warm-up of 200 steps is better not given as 9.18%.
                segments += self._fit_setting(setting.in_steps(), fit, base, row, start)
            if setting.path == "run.length" and (stated := self._log.stated_length):
                # The rows may allow many lengths, of which the search finds only the roundest.
                only = setting.in_steps()._replace(choices=(stated,))
                segments += self._fit_setting(only, fit, base, row, start)
            segments = [each for each in segments if not self._contradicts_log(fit, each)]
            found += sorted(segments, key=_likeliest_first)[:1]
        return [with_alternatives(each, found) for each in sorted(found, key=_likeliest_first)]

    def confirms(self, segment: Segment) -> bool:
        """Returns whether a change gives the run the length that the log states."""
        variant = self._build(segment.behaviour.changes)
        lengths = self._variants.run.total_steps, variant and variant.run.total_steps
        return lengths[0] != self._log.stated_length == lengths[1]

    def _contradicts_log(self, fit: Fit, segment: Segment) -> bool:
        """Whether a change gives the run a length or a batch size that the log rules out."""
        variant = self._build(segment.behaviour.changes)
        assert variant is not None
        run, planned = variant.run, self._variants.run
        # What the log states holds at its end. The run may have been different before a resume.
        is_last = segment.stop == fit.row_count
        last_step = int(fit.steps[segment.stop - 1])
        if run.total_steps not in (None, planned.total_steps):
            if run.total_steps < last_step - 1:
                return True
            if is_last and self._log.stated_length not in (None, run.total_steps):
                return True
        stated = self._log.stated_batch_size
        is_comparable = is_last and stated and run.params.batch_size != planned.params.batch_size
        return bool(is_comparable) and variant.batch_size_at(last_step) not in (None, stated)

    def _relevant(self, fit: Fit, base: Behaviour, row: int) -> list[Setting]:
        """The settings, less those far down a list and away from where the log departs."""
        step = max(int(fit.steps[row]) - base.lag, 0)
        marks = sorted(base.curve.breakpoints(2 * step + 1), key=lambda mark: abs(mark.step - step))
        near = {int(index) for mark in marks[:2] for index in _INDEX.findall(mark.field)}
        kept = {*range(_SHORT_LIST), *(index + shift for index in near for shift in (-1, 0, 1, 2))}
        steps = np.append(np.linspace(0, fit.steps[-1], _ROWS_PROBED).round(), step)
        return [
            setting
            for setting in self._settings
            if kept.issuperset(map(int, _INDEX.findall(setting.path)))
            and self._has_effect(setting, fit, steps)
        ]

    def _has_effect(self, setting: Setting, fit: Fit, steps: np.ndarray) -> bool:
        """Most keys of another tool's config have none, and each trial loads the file again."""
        if not setting.path.startswith("source."):
            return True
        value = setting.value or 0
        probes = (value * 2, value // 2) if setting.whole else (value / 2 or 0.1, value + 10)
        variants = (self._build((Change(setting, probe),)) for probe in probes)
        return any(
            each is not None
            and (fit.against(each.curve).planned(steps) != fit.planned(steps)).any()
            for each in variants
        )

    def _fit_setting(
        self, setting: Setting, fit: Fit, base: Behaviour, row: int, start: int
    ) -> list[Segment]:
        others = tuple(change for change in base.changes if change.setting.path != setting.path)

        def trial(value: float | str) -> Behaviour | None:
            changes = (*others, Change(setting, value))
            variant = self._build(changes)
            return variant and replace(base, curve=variant.curve, changes=changes)

        if setting.choices:
            behaviours = [each for each in map(trial, setting.choices) if each is not None]
            segments = [Segment(row, each.first_mismatch(fit, start), each) for each in behaviours]
            return [segment for segment in segments if segment.stop > row]
        guesses = settings.guesses(setting, fit, row, self._variants.run)
        return solving.solve(fit, start, row, trial, guesses, whole=setting.whole)

    def _build(self, changes: tuple[Change, ...]) -> Variant | None:
        key = tuple(Change(change.setting, change.value) for change in changes)
        if key not in self._built:
            stages = self._stage_count if changes_run(key) else 0
            if self._trials_left <= 0 or stages > self._stages_left:
                self.is_cut_short = True
                return None
            self._trials_left -= 1
            self._stages_left -= stages
            self._built[key] = self._variants.build(key)
        return self._built[key]


def _likeliest_first(segment: Segment) -> tuple[int, int]:
    """The fewer digits a value has, the likelier it is that someone wrote it."""
    return -segment.stop, segment.behaviour.changes[-1].digits


def with_alternatives(segment: Segment, found: list[Segment]) -> Segment:
    """Notes on a segment's change the other settings that fit the same rows."""
    *earlier, change = segment.behaviour.changes
    alternatives = [each for each in found if each.stop == segment.stop and each is not segment]
    alternatives.sort(key=_likeliest_first)
    change = change._replace(
        alternatives=tuple(e.behaviour.changes[-1].override for e in alternatives)
    )
    return segment._replace(behaviour=replace(segment.behaviour, changes=(*earlier, change)))
