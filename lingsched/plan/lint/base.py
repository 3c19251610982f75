"""What a lint rule takes, a context, and what it yields, a `Finding`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from lingsched import curves
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.curves.retimed import Pace
from lingsched.errors import join
from lingsched.plan import LintCode, Plan, sampling
from lingsched.plan.sampling import CurveScan, Mask, Values
from lingsched.schedule.purpose import Purpose

MIN_RELATIVE_CHANGE = 0.01
"""A jump or a missed peak is reported only if it exceeds this fraction of the value."""


@dataclass(frozen=True)
class Finding:
    """One likely mistake in a plan.

    Attributes:
        code: The kind of mistake, such as `jump`. A plan's `accept` lists such codes.
        severity: `error` or `warning`.
        step: The step at which the mistake occurs. It may be after the end of the run.
        field: The path in the config to look at, such as `schedules.learning_rate.warmup`.
        problem: What is wrong.
        fix: What to do about it.
    """

    code: LintCode
    severity: Literal["error", "warning"]
    step: int
    field: str
    problem: str
    fix: str


@dataclass(frozen=True)
class Timeline:
    """Converts between the run's steps and a placement's time, such as tokens inside a `Pace`.

    Attributes:
        paces: Each `Pace` around the placement, with its offset, outermost first.
    """

    paces: tuple[tuple[Pace, float], ...] = ()

    def step_at(self, time: float) -> float:
        """Returns the step of the run at `time`."""
        for pace, offset in reversed(self.paces):
            time = pace.step_at(time) + offset
        return time

    def time_at(self, step: float) -> float:
        """Returns the time at a step of the run."""
        for pace, offset in self.paces:
            step = pace.amount_at(step - offset)
        return step


def walk_with_timelines(curve: curves.Curve, stop: float) -> Iterator[tuple[Placement, Timeline]]:
    """Like `Curve.walk`, which stops at a `Pace`, but also yields the nodes inside a `Pace`."""

    def walk(root: Placement, timeline: Timeline) -> Iterator[tuple[Placement, Timeline]]:
        for placement in root.walk():
            yield placement, timeline
            pace = placement.curve
            if isinstance(pace, Pace) and placement.start < placement.stop:
                inner = Placement(
                    curve=pace.curve,
                    start=pace.amount_at(placement.start - placement.offset),
                    stop=pace.amount_at(placement.stop - placement.offset),
                    offset=0,
                    path=join(placement.path, pace.curve.label),
                    parent=placement,
                    repeats=placement.repeats,
                )
                yield from walk(inner, Timeline((*timeline.paces, (pace, placement.offset))))

    return walk(next(curve.walk(stop)), Timeline())


class CurveContext(CurveScan):
    """A curve's values and structure over a run. A rule that takes this needs no plan.

    Attributes:
        run_end: The run's length, or infinity if it has none. `length` is always finite.
        marks: The curve's breakpoints, in order.
        all_placements: Each node that applies somewhere in the run, with its timeline.
        placements: Those of the nodes that count in steps: all but the ones inside a `Pace`.
    """

    def __init__(self, curve: curves.Curve, total_steps: int | None) -> None:
        super().__init__(curve, total_steps)
        self.run_end = math.inf if total_steps is None else total_steps
        self.marks = curve.breakpoints(self.length)
        self.all_placements = [
            (placement, timeline)
            for placement, timeline in walk_with_timelines(curve, self.run_end)
            if placement.start < placement.stop
        ]
        self.placements = [
            placement for placement, timeline in self.all_placements if not timeline.paces
        ]

    @property
    def has_run_length(self) -> bool:
        """Whether the run's length is known."""
        return self.run_end < math.inf

    @property
    def is_one_update_late(self) -> bool:
        """Whether the warm-up's first value comes twice, as under all of DeepSpeed's schedulers."""
        first, second, third = self.at([0, 1, 2])
        return bool(first == second < third) and self.run_end > 2

    def lasts_to_run_end(self, placement: Placement) -> bool:
        """Returns whether the end of the run stops this node, rather than another node."""
        return placement.stop == self.run_end

    def find_onset(self, predicate: Callable[[Values], Mask], index: int) -> int:
        """Bisects for the step at which `predicate` becomes true, as first scanned at `index`."""
        return sampling.bisect_first(lambda steps: predicate(self.at(steps)), self.steps, index)

    def field_at(self, step: int) -> str:
        """Returns the field of a breakpoint at or just before `step`, or the innermost part's."""
        for mark in reversed(self.marks):
            if step - 1 <= mark.step <= step:
                return mark.field
        paths = [part.path for part in self.placements if part.start <= step < part.stop]
        return max(paths, key=len)

    def required_marks(self, role: Role) -> Iterator[tuple[Placement, Breakpoint]]:
        """Yields the breakpoints with this role that the run should reach, even if it does not."""
        for placement in self.placements:
            if not may_be_cut_short(placement):
                for mark in placement.marks():
                    if mark.role is role:
                        yield placement, mark


class ScheduleContext(CurveContext):
    """A `CurveContext` for one of a plan's schedules.

    Attributes:
        plan: The plan.
        name: The schedule's name.
        path: The schedule's path in the config.
        purpose: The schedule's purpose, or None if it is unknown.
    """

    def __init__(self, plan: Plan, name: str, purpose: Purpose | None) -> None:
        self.plan = plan
        self.name = name
        self.path = f"schedules.{name}"
        self.purpose = purpose
        super().__init__(plan[name].Replayed().curve.within(self.path), plan.total_steps)


def part_label(part: curves.Curve) -> str:
    """Returns a part's path within its parent. It is empty for a part that a schedule generated."""
    # `PiecewiseSchedule` wraps each part in a `Shift`.
    if isinstance(part, curves.Shift):
        return part.curve.label
    return part.label


def may_be_cut_short(placement: Placement) -> bool:
    """Returns whether the run may leave this node unfinished by design.

    A run has to end somewhere in a series of periods. A `Branch` exists to abandon its original
    schedule, or to resume only the rest of it.
    """
    while placement.parent is not None:
        parent = placement.parent.curve
        if isinstance(parent, curves.Cycle):
            return True
        if isinstance(parent, curves.Switch):
            if parent.role in (Role.RESTART, Role.RESUME):
                return True
            if parent.role is Role.BRANCH and placement.curve is parent.curves[0]:
                return True
        placement = placement.parent
    return False


def ramp_start(placement: Placement, end: Breakpoint) -> float | None:
    """Returns the step at which the node's ramp to `end` starts, or None if it marks no start."""
    starts = [mark.step for mark in placement.marks() if mark.role is Role.START]
    return max((step for step in starts if step < end.step), default=None)
