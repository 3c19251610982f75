"""Turns the segments of a diagnosis into findings: each fault's kind, numbers and sentence."""

import bisect
import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.segments import Behaviour, Pace, Segment
from lingsched.analysis.auditing.single_faults import (
    MAX_BATCHES_IN_AN_UPDATE,
    MAX_UPDATES_SKIPPED_AT_ONCE,
)
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.logs.log import describe_step, describe_steps
from lingsched.plan import sampling
from lingsched.run import Run

Finding = dict[str, Any]
"""An entry of `Audit.findings`."""


class Diagnosis(NamedTuple):
    """The findings, the reading under which they hold, their cost in digits, and any remarks."""

    findings: list[Finding]
    reading: Reading
    cost: float
    remarks: tuple[str, ...] = ()


def finding(kind: str, from_step: int, explanation: str, **numbers: object) -> Finding:
    """Returns a fault as plain data, with the numbers that its kind has."""
    return {"kind": kind, "from_step": int(from_step), **numbers, "explanation": explanation}


def describe(
    plan: Behaviour, segments: Sequence[Segment], reading: Reading, log: Log, run: Run
) -> list[Finding]:
    """Returns a finding for each fault where it begins. Its numbers are relative to the `plan`."""
    fit, findings = reading.fit, []
    active: dict[str, Finding] = {}
    for before, segment in pairwise([Segment(0, 0, plan), *segments]):
        step = int(fit.steps[segment.start])
        old, new = (_faults(each.behaviour, plan) for each in (before, segment))
        for key in old.keys() - new.keys():
            active[key]["until_step"] = step
            until = describe_step(log, step, reading.first_epoch)
            active[key]["explanation"] += f" (Until {until}.)"
        for key in (key for key, value in new.items() if value != old.get(key)):
            active[key] = _Fault(plan, before.behaviour, segment, fit, log, run).describe(key)
            findings.append(active[key])
    return findings


def _faults(behaviour: Behaviour, plan: Behaviour) -> dict[str, object]:
    """Returns what differs from the plan, by attribute or by the path of a field."""
    names = ("factor", "pace", "lag", "stuck_at")
    differing = [name for name in names if getattr(behaviour, name) != getattr(plan, name)]
    changes = {change.setting.path: change.value for change in behaviour.changes}
    return {name: getattr(behaviour, name) for name in differing} | changes


class _Fault:
    """Describes the faults that begin with a segment. A cause is named only if its number fits."""

    def __init__(
        self, plan: Behaviour, before: Behaviour, segment: Segment, fit: Fit, log: Log, run: Run
    ) -> None:
        self._plan, self._before, self._now = plan, before, segment.behaviour
        self._segment, self._fit, self._log, self._run = segment, fit, log, run
        self._step = int(fit.steps[segment.start])
        self._is_from_start = self._now.first_mismatch(fit, 0) >= segment.stop

    def describe(self, key: str) -> Finding:
        by_attribute = {
            "factor": self._scale,
            "pace": self._pace,
            "lag": self._restart if self._now.is_restart else self._lag,
            "stuck_at": self._frozen,
        }
        return by_attribute[key]() if key in by_attribute else self._field(key)

    def _frozen(self) -> Finding:
        rate = self._now.stuck_at
        text = f"the rate is stuck at {rate:.6g}. Is the schedule still being stepped?"
        return finding("frozen", self._step, text, rate=rate)

    def _scale(self) -> Finding:
        factor = self._now.factor
        about = self._about("factor", factor * 1.01, factor / 1.01)
        is_on_time = self._now.pace is None and self._now.lag == self._plan.lag
        where = "" if is_on_time else ", at the step that the schedule has reached"
        text = f"the rate is {about}{factor:.6g} times the plan's{where}."
        return finding("scale", self._step, " ".join([text, *self._scale_causes()]), factor=factor)

    def _scale_causes(self) -> Iterator[str]:
        factor = self._now.factor
        curve = self._plan.curve
        steps = sampling.sample_steps(curve, sampling.horizon(curve, self._run.total_steps))
        peak = self._fit.planned(steps).max()
        if not self._is_from_start and self._plan_drops():
            row, rates = self._segment.start, self._fit.rates
            has_dropped = rates[row] < rates[row - 1] - self._fit.slack[row - 1]
            outcome = "drops by another factor" if has_dropped else "does not"
            yield f"The plan drops here, and the run {outcome}."
        elif not self._is_from_start:
            yield "Was the run resumed with another rate?"
        elif math.isclose(factor * peak, 1, rel_tol=1e-3):
            yield "Its peak is 1: is the logged value a multiplier?"
        elif self._fits(factor=1, pace=Pace(lambda step: step * factor, factor)):
            pace = (
                f"{factor:g} times too fast" if factor > 1 else f"{1 / factor:g} times too slowly"
            )
            yield f"Or the schedule runs {pace}, which looks the same in a warm-up."
        elif _is_device_count(factor):
            yield f"Was it multiplied by {factor:.0f} replicas?"

    def _plan_drops(self) -> bool:
        row = self._segment.start
        rows = np.clip([row - 1, row, row + 1], 0, self._fit.row_count - 1)
        before, after, later = self._fit.expected(rows, self._plan.lag)
        return bool(later == after <= before / 2)  # Near 0, a smooth decay halves too.

    def _pace(self) -> Finding:
        assert self._now.pace is not None
        clock, speed = self._now.pace
        others = (
            Pace(lambda step: clock(step) * 0.98, speed),
            Pace(lambda step: clock(step) * 1.02, speed),
        )
        about = self._about("pace", *others)
        if speed is None:
            text = "the schedule advances by the examples consumed, over the final batch size."
        elif speed > 1:
            text = f"the schedule runs {about}{speed:g} times too fast."
            if self._log.stated_length == (self._run.total_steps or 0) / speed:
                text += " The run is that much shorter too. Was its batch that much larger?"
            elif speed % 1 == 0:
                text += " Is it stepped once per batch or replica?"
        else:
            ratio = round(1 / speed, 6)
            text = f"the schedule runs {about}{ratio:g} times too slowly."
            if self._log.steps[-1] > (self._run.total_steps or math.inf) and ratio % 1 == 0:
                text += " Does the log count the batches that are accumulated?"
            elif ratio % 1 == 0:
                if self._epoch_length() in (None, ratio):
                    text += " Is it stepped once per epoch?"
                if self._epoch_length() != ratio and ratio <= MAX_BATCHES_IN_AN_UPDATE:
                    text += f" Were its lengths counted in batches, {ratio:g} to an update?"
        return finding("pace", self._step, text, speed=speed)

    def _epoch_length(self) -> int | None:
        try:
            return self._run.step_at("1 epoch")
        except ConfigError:
            return None

    def _restart(self) -> Finding:
        text = "the schedule began again. Did a resume lose the scheduler's step?"
        return finding("restart", self._now.lag - self._plan.lag, text)

    def _lag(self) -> Finding:
        lag = self._now.lag - self._plan.lag
        about = self._about("lag", self._now.lag + 1, self._now.lag - 1)
        side = "trails" if lag > 0 else "leads"
        reference = "the plan" if self._now.pace is None else "that pace"
        text = f"the run {side} {reference} by {about}{describe_steps(self._log, abs(lag))}"
        jump = self._now.lag - self._before.lag
        text += self._range_of_lag(lag) if abs(jump) > MAX_UPDATES_SKIPPED_AT_ONCE else "."
        if 0 < jump <= MAX_UPDATES_SKIPPED_AT_ONCE:
            # A log that counts its skipped updates has had them taken out of its steps.
            is_first = self._before.lag == self._plan.lag
            is_nominal = self._log.epochs is not None and self._log.epochs.is_nominal
            if is_first and self._log.skipped_updates is None and not is_nominal:
                text += " Does mixed precision skip updates?"
        elif -MAX_UPDATES_SKIPPED_AT_ONCE <= jump < 0 and self._counts_real_updates():
            text += " Is the scheduler stepped for skipped updates too?"
        elif not self._is_from_start:
            text += " Did a resume restore another step?"
        return finding("lag", self._step, text, lag=lag)

    def _range_of_lag(self, lag: int) -> str:
        """Ends the sentence, with the sizes that fit if they are far apart, as after a plateau."""
        sign, sizes = np.sign(lag), range(1, max(int(self._fit.steps[-1]), 2 * abs(lag)))

        def fits(size: int) -> bool:
            return self._fits(lag=self._plan.lag + sign * size)

        low = 1 + bisect.bisect(sizes, False, hi=abs(lag) - 1, key=fits)
        high = bisect.bisect(sizes, False, lo=abs(lag), key=lambda size: not fits(size))
        if high - low <= abs(lag) / 50:
            return "."
        most = "or more" if high == sizes[-1] else f"to {describe_steps(self._log, high)}"
        return f" (the rows allow {describe_steps(self._log, low)} {most})."

    def _counts_real_updates(self) -> bool:
        return self._log.is_record or bool(self._log.skipped_updates)

    def _field(self, path: str) -> Finding:
        changes = self._now.changes
        [change] = [each for each in changes if each.setting.path == path]
        since = "the run" if self._is_from_start else "from here the run"
        text = f"{since} used a different setting: --set {shlex.quote(change.override)}"
        if change.alternatives:
            listed = " or ".join(map(shlex.quote, change.alternatives))
            text += f" (or {listed}, which the log cannot tell apart)"
        others = [each.override for each in changes if each is not change]
        return finding(
            "field",
            self._step,
            text,  # With no full stop, which would be pasted with the override.
            field=path,
            value=change.setting.written(change.value),
            overrides=[each.override for each in changes],
            alternatives=[[*others, each] for each in change.alternatives],
        )

    def _fits(self, **numbers: Any) -> bool:
        """Returns whether the segment's rows fit these other numbers as well."""
        start, stop, behaviour = self._segment
        return replace(behaviour, **numbers).first_mismatch(self._fit, start) >= stop

    def _about(self, name: str, *others: object) -> str:
        return "about " if any(self._fits(**{name: other}) for other in others) else ""


def _is_device_count(number: float) -> bool:
    return number % 1 == 0 and 2 <= number <= 4096 and (number <= 8 or number % 8 == 0)
