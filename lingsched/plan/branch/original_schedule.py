"""What the old plan had in mind for one schedule, if no dev metric were to lower it."""

import math

import numpy as np

from lingsched import curves
from lingsched.curves import Placement, Role
from lingsched.plan import sampling
from lingsched.plan.branch.comparing import with_factor
from lingsched.plan.landmarks import landmarks
from lingsched.plan.round_numbers import nearest
from lingsched.schedule import BaseSchedule, ramps

DIGITS = 12
"""Enough to keep a value, and few enough to drop what rounding has added to `3e-05`."""


class Course:
    """A schedule as it was planned.

    Attributes:
        end: The step at which the plan ends: the run's length or, without one, the step from which
            the value holds. None if it never does.
        peak: The highest value.
        peak_step: The first step with that value.
    """

    def __init__(self, schedule: BaseSchedule, total_steps: int | None) -> None:
        self._schedule = with_factor(schedule, 1)
        self._curve = self._schedule.curve
        self.end = self._end_of_change() if total_steps is None else total_steps
        outline = landmarks(self._schedule, total_steps)
        self.peak = nearest(outline.peak, DIGITS)
        self.peak_step = outline.peak_step

    def at(self, step: float) -> float:
        """The value at a step."""
        return float(sampling.evaluate(self._curve, [step])[0])

    def final(self) -> float:
        """The value that the last steps head for."""
        assert self.end is not None
        if self.end == 0:
            return self.at(0)
        [almost] = sampling.just_before(np.array([self.end], float))
        last, limit, beyond = self.at(self.end - 1), self.at(almost), self.at(self.end)
        if abs(beyond - limit) <= abs(limit - last):
            return nearest(beyond, DIGITS)
        # The value jumps as the run ends, as at a restart. What it was about to reach is known only
        # to some digits of the way that it came, and those of a 0 are all noise.
        if abs(limit) < 1e-5 * abs(last):
            return 0.0
        return nearest(limit, 6)

    def is_cut_short(self) -> bool:
        """Whether the value would go on falling after the plan's end."""
        assert self.end is not None
        return nearest(self.at(self.end + self._stride(self.end)), DIGITS) < self.final()

    def start_of_last_ramp(self) -> int | None:
        """Where a ramp begins that is timed to end with the plan, or None if none is."""
        starts = []
        for place in self._places():
            ramp = place.curve
            if not isinstance(ramp, curves.Ramp) or ramp.start[1] == ramp.end[1]:
                continue
            stop = math.ceil(ramp.end[0] + place.offset)
            # Some libraries' ramps end on the last step, and ours on the one after it.
            if self.end in (stop, stop + 1) and stop <= place.stop:
                starts.append(math.ceil(max(ramp.start[0] + place.offset, place.start)))
        return max(starts, default=None)

    def end_of_warmup(self, step: int) -> int:
        """Where the warm-up ends that is under way at `step`, or else `step` itself."""
        if self.at(step + self._stride(step)) <= self.at(step):
            return step
        for mark in self._curve.breakpoints(self.end or math.inf):
            if mark.role is Role.WARMUP_END and mark.step > step:
                return math.ceil(mark.step)
        return step

    def is_on_plateau(self, step: int) -> bool:
        """Whether the value holds up to `step`, as before a cooldown, or from it on."""
        stride = self._stride(step)
        holds_before = step >= stride and self.at(step - stride) == self.at(step)
        has_more = self.end is None or step < self.end
        return holds_before or (has_more and self.at(step + stride) == self.at(step))

    def end_of_plateau(self, step: int) -> int:
        """The last step with the value of `step`, before the plan's end."""
        assert self.end is not None
        steps = sampling.sample(self._curve, max(self.end, step))
        steps = np.union1d(steps[steps > step], [step])
        level = self.at(step)
        differing = np.flatnonzero(sampling.evaluate(self._curve, steps) != level)
        if len(differing) == 0:
            return max(self.end, step)
        first = sampling.first(
            lambda some: sampling.evaluate(self._curve, some) != level, steps, differing[0]
        )
        return first - 1

    def shape_of_decay(self, step: int) -> tuple[str, float | None]:
        """The fields `shape` and `power` of the ramp under way at `step`, or of the next fall."""
        shapes = []
        for place in self._places():
            node = place.curve
            if isinstance(node, curves.Waves):
                shapes.append((place.stop, node.shape))
            elif isinstance(node, curves.Ramp) and node.start[1] != node.end[1]:
                start = max(node.start[0] + place.offset, place.start)
                stop = min(node.end[0] + place.offset, place.stop)
                if node.end[1] < node.start[1] or start <= step < stop:
                    shapes.append((stop, node.shape))
        # If all are over, as when a finished run warms up again, the last one serves.
        to_come = [(stop, shape) for stop, shape in shapes if stop > step]
        if to_come:
            _, shape = min(to_come)
        elif shapes:
            _, shape = max(shapes)
        else:
            return self._likest_shape(step), None
        return ramps.name_of(shape) or ("linear", None)

    def _likest_shape(self, step: int) -> str:
        """For a decay that is a formula and no ramp, the shape that is nearest to it halfway."""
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

    def _places(self) -> list[Placement]:
        places = self._curve.walk(self.end or math.inf)
        return [place for place in places if place.start < place.stop]

    def _stride(self, step: int) -> int:
        """How far to look from `step` to see a trend. One stair of a decay is no plateau."""
        lengths = [
            place.curve.length
            for place in self._places()
            if isinstance(place.curve, curves.Hold | curves.Stairs)
            and place.start <= step <= place.stop
        ]
        # The top of a very long cosine is the same float for several steps.
        return math.ceil(max([1, step / 1e6, *lengths]))

    def _end_of_change(self) -> int | None:
        last_bend = math.ceil(max((mark.step for mark in self._curve.breakpoints()), default=0))
        later = np.geomspace(last_bend + 1, 100 * (last_bend + 1000), num=100).round()
        holds = (sampling.evaluate(self._curve, later) == self.at(last_bend)).all()
        return last_bend if holds else None
