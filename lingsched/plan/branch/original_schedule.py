"""Analyses a schedule of the old plan: its peak, plateau, decay shape and final value."""

import math

import numpy as np

from lingsched import curves
from lingsched.curves import Placement, Role
from lingsched.errors import ConfigError
from lingsched.plan import sampling
from lingsched.plan.diff import with_dev_factor
from lingsched.plan.landmarks import landmarks
from lingsched.plan.lint.base import Timeline, walk_with_timelines
from lingsched.plan.round_numbers import round_to_digits
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, ramps

DIGITS = 12
"""Enough significant digits to keep a value, and few enough to drop rounding noise from `3e-05`."""

_STEP_NOISE = 1e-6
"""A step that was converted from another time, such as tokens, may be this far from whole."""


def needs_run_length(original: BaseSchedule.Params, old: Run) -> bool:
    """Returns whether the schedule uses the run's length, even if its past happens not to."""
    try:
        original.Instantiate(run=Run.from_params(old.params.Copy().Set(length=None)))
    except ConfigError:
        return True
    return False


def _whole_step(timeline: Timeline, time: float) -> int:
    return math.ceil(timeline.step_at(time) - _STEP_NOISE)


class OriginalSchedule:
    """A schedule as it was planned, with every `DevBased` factor at 1.

    Attributes:
        end: The step at which the plan ends: the run's length or, without one, the step from which
            the value is constant. None if there is no such step.
        peak: The maximum value.
        peak_step: The first step with that value.
    """

    def __init__(self, schedule: BaseSchedule, total_steps: int | None) -> None:
        self._schedule = with_dev_factor(schedule, 1)
        self._curve = self._schedule.curve
        self.end = self._constant_from() if total_steps is None else self._planned_end(schedule.run)
        summary = landmarks(self._schedule, total_steps)
        self.peak = round_to_digits(summary.peak, DIGITS)
        self.peak_step = summary.peak_step

    def at(self, step: float) -> float:
        """Returns the value at a step."""
        return float(sampling.evaluate(self._curve, [step])[0])

    def final(self) -> float:
        """Returns the value that the schedule approaches at `end`."""
        assert self.end is not None
        if self.end == 0:
            return self.at(0)
        [before_end] = sampling.just_before(np.array([self.end], float))
        last, limit, beyond = self.at(self.end - 1), self.at(before_end), self.at(self.end)
        if abs(beyond - limit) <= abs(limit - last):
            return round_to_digits(beyond, DIGITS)
        # The value jumps as the run ends, as at a restart. The left limit is then accurate only
        # to a few digits of the last step's change, so a limit of 0 is pure noise.
        if abs(limit) < 1e-5 * abs(last):
            return 0.0
        return round_to_digits(limit, 6)

    def is_cut_short(self) -> bool:
        """Returns whether the value would keep falling after the plan's end."""
        assert self.end is not None
        return round_to_digits(self.at(self.end + self._stride(self.end)), DIGITS) < self.final()

    def start_of_last_ramp(self) -> int | None:
        """Returns the start of a ramp that is timed to end with the plan, or None."""
        starts = []
        for placement, timeline in self._placements():
            ramp = placement.curve
            if not isinstance(ramp, curves.Ramp) or ramp.start[1] == ramp.end[1]:
                continue
            start = max(ramp.start[0] + placement.offset, placement.start)
            stop = _whole_step(timeline, ramp.end[0] + placement.offset)
            # Some libraries' ramps end on the last step, and ours on the one after it.
            if self.end in (stop, stop + 1) and stop <= _whole_step(timeline, placement.stop):
                starts.append(_whole_step(timeline, start))
        return max(starts, default=None)

    def end_of_warmup(self, step: int) -> int:
        """Returns the end of the warm-up that is in progress at `step`, or else `step`."""
        if self.at(step + self._stride(step)) <= self.at(step):
            return step
        for mark in self._curve.breakpoints(self.end or math.inf):
            if mark.role is Role.WARMUP_END and mark.step > step:
                return math.ceil(mark.step)
        return step

    def is_on_plateau(self, step: int) -> bool:
        """Returns whether the value is constant just before or just after `step`."""
        stride = self._stride(step)
        is_flat_before = step >= stride and self.at(step - stride) == self.at(step)
        has_next_step = self.end is None or step < self.end
        return is_flat_before or (has_next_step and self.at(step + stride) == self.at(step))

    def end_of_plateau(self, step: int) -> int:
        """Returns the last step of the plateau at `step`, or the plan's end if that is earlier."""
        assert self.end is not None
        steps = sampling.sample_steps(self._curve, max(self.end, step))
        steps = np.union1d(steps[steps > step], [step])
        level = self.at(step)
        differing = np.flatnonzero(sampling.evaluate(self._curve, steps) != level)
        if len(differing) == 0:
            return max(self.end, step)
        first = sampling.bisect_first(
            lambda probes: sampling.evaluate(self._curve, probes) != level, steps, differing[0]
        )
        return first - 1

    def decay_shape(self, step: int) -> tuple[str, float | None]:
        """Returns the `shape` and `power` of the ramp at `step`, or else of the next decay."""
        shapes = []
        for placement, timeline in self._placements():
            node = placement.curve
            if isinstance(node, curves.Waves):
                shapes.append((timeline.step_at(placement.stop), node.shape))
            elif isinstance(node, curves.Ramp) and node.start[1] != node.end[1]:
                start = timeline.step_at(max(node.start[0] + placement.offset, placement.start))
                stop = timeline.step_at(min(node.end[0] + placement.offset, placement.stop))
                if node.end[1] < node.start[1] or start <= step < stop:
                    shapes.append((stop, node.shape))
        # If all ramps are over, as when a finished run warms up again, use the last one.
        upcoming = [(stop, shape) for stop, shape in shapes if stop > step]
        if upcoming:
            _, shape = min(upcoming)
        elif shapes:
            _, shape = max(shapes)
        else:
            return self._closest_shape(step), None
        return ramps.name_of(shape) or ("linear", None)

    def _closest_shape(self, step: int) -> str:
        """For a decay that is not a ramp, returns the shape that fits best at its midpoint."""
        if self.end is None:
            return "linear"
        first, last = self.at(step), self.final()
        if not 0 < last < first:
            return "linear"
        halfway = {
            "linear": (first + last) / 2,
            "exponential": math.sqrt(first * last),
            "inverse_sqrt": first / math.sqrt((1 + (first / last) ** 2) / 2),
        }
        actual = self.at((step + self.end) / 2)
        return min(halfway, key=lambda shape: abs(halfway[shape] - actual))

    def _placements(self) -> list[tuple[Placement, Timeline]]:
        placements = walk_with_timelines(self._curve, self.end or math.inf)
        return [(each, timeline) for each, timeline in placements if each.start < each.stop]

    def _planned_end(self, run: Run) -> int:
        """Returns the run's length, or a few steps more if the schedule was retimed.

        The original's last batch may overshoot a length in tokens by several smaller batches.
        """
        assert run.end is not None and run.total_steps is not None
        ends = [run.total_steps]
        for placement, timeline in walk_with_timelines(self._curve, run.total_steps):
            if timeline.step_at(placement.stop) > run.total_steps - _STEP_NOISE:
                last_time = math.ceil(timeline.time_at(float(run.end)) - _STEP_NOISE)
                ends.append(_whole_step(timeline, last_time))
        return max(ends)

    def _stride(self, step: int) -> int:
        """Returns the distance over which to measure a trend, so that a stair is not a plateau."""
        lengths = [
            timeline.step_at(timeline.time_at(step) + placement.curve.length) - step - _STEP_NOISE
            for placement, timeline in self._placements()
            if isinstance(placement.curve, curves.Hold | curves.Stairs)
            and placement.start <= timeline.time_at(step) <= placement.stop
        ]
        # The top of a very long cosine is the same float for several steps.
        return math.ceil(max([1, step / 1e6, *lengths]))

    def _constant_from(self) -> int | None:
        """Returns the last breakpoint if the value is constant from there on, or else None."""
        last_knot = math.ceil(max((mark.step for mark in self._curve.breakpoints()), default=0))
        later = np.geomspace(last_knot + 1, 100 * (last_knot + 1000), num=100).round()
        is_constant = (sampling.evaluate(self._curve, later) == self.at(last_knot)).all()
        return last_knot if is_constant else None
