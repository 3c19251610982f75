"""What the rules of `lint` know of a curve: its values over the run, and where each node is."""

import math
from collections.abc import Callable, Iterator

from numpy.typing import ArrayLike

from lingsched import curves
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.plan import sampling
from lingsched.plan.lint import timelines
from lingsched.plan.profiles import profile
from lingsched.plan.sampling import Mask, Values


class Survey:
    """A curve over a run.

    Attributes:
        run_end: The run's length, which is infinite if the plan gives none.
        length: How many steps were surveyed, which is always finite.
        sample: What chose `steps`. It says whether they are all, and can search on from them.
        steps: Those steps, or a sample of them as `Profile` describes it.
        values: The curve at `steps`.
        marks: The curve's breakpoints, in order.
        places: Each node that applies somewhere in the run.
        binding_places: Those of `places` that are meant to be run to their own end.
        timed_places: `places` and the nodes inside any `Pace`, each with the time that it keeps.
    """

    def __init__(self, curve: curves.Curve, total_steps: int | None) -> None:
        self._curve = curve
        self.run_end = math.inf if total_steps is None else total_steps
        self.length = sampling.horizon(curve, total_steps)
        seen = profile(curve, self.length)
        self.sample = seen.sample
        self.steps = seen.steps
        self.values = seen.values
        self.marks = curve.breakpoints(self.length)
        everything = timelines.walk(next(curve.walk(self.run_end)))
        self.timed_places = [
            (place, time) for place, time in everything if place.start < place.stop
        ]
        self.places = [place for place, timeline in self.timed_places if not timeline.paces]
        self.binding_places = [place for place in self.places if not may_be_cut_short(place)]

    @property
    def knows_run_end(self) -> bool:
        """Whether the plan gives the run's length."""
        return self.run_end < math.inf

    @property
    def is_one_update_late(self) -> bool:
        """Whether the warm-up's first value comes twice, as under all of DeepSpeed's schedulers."""
        first, second, third = self.at([0, 1, 2])
        return bool(first == second < third) and self.run_end > 2

    def lasts_to_run_end(self, place: Placement) -> bool:
        """Whether it is the end of the run that stops this node, and not another node."""
        return place.stop == self.run_end

    def at(self, steps: ArrayLike) -> Values:
        """The curve at any steps."""
        return sampling.evaluate(self._curve, steps)

    def onset(self, holds: Callable[[Values], Mask], index: int) -> int:
        """The step at which a condition on the values begins, as first seen in `values[index]`."""
        return sampling.first(lambda steps: holds(self.at(steps)), self.steps, index)

    def first(self, holds: Callable[[Values], Mask]) -> int | None:
        """The first step whose value meets a condition, or None if none is seen to."""
        seen = self.steps[holds(self.values)]
        if len(seen) == 0:
            return None
        return self.sample.first(lambda steps: holds(self.at(steps)), seen)

    def field_behind(self, step: int) -> str:
        """The field of a breakpoint on or just before `step`, or else the innermost part there."""
        for mark in reversed(self.marks):
            if step - 1 <= mark.step <= step:
                return mark.field
        paths = [place.path for place in self.places if place.start <= step < place.stop]
        return max(paths, key=len)

    def binding_marks(self, role: Role) -> Iterator[tuple[Placement, Breakpoint]]:
        """The marks with this role in `binding_places`, whether the run gets to them or not."""
        for place in self.binding_places:
            for mark in place.marks():
                if mark.role is role:
                    yield place, mark


def label_of(part: curves.Curve) -> str:
    """A part's path within its parent. It is empty for one that a schedule added itself."""
    # `PiecewiseSchedule` puts a `Shift` around each part.
    if isinstance(part, curves.Shift):
        return part.curve.label
    return part.label


def may_be_cut_short(place: Placement) -> bool:
    """Whether it is by design that the run may leave this node unfinished.

    A run has to end somewhere in a series of repeats, and a `Branch` is there to leave its
    original schedule, or to take up only the rest of it.
    """
    while place.parent is not None:
        parent = place.parent.curve
        if isinstance(parent, curves.Cycle):
            return True
        if isinstance(parent, curves.Switch):
            if parent.role in (Role.RESTART, Role.RESUME):
                return True
            if parent.role is Role.BRANCH and place.curve is parent.curves[0]:
                return True
        place = place.parent
    return False
