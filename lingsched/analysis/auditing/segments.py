"""What a run did over a range of its log's rows, described as the plan with some faults."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lingsched import curves
from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.settings import Change
from lingsched.backends import Array, Backend

ROWS_BY_CHANCE = 2
"""A fault may reach so many rows further than another by chance, through the rows' rounding."""


class Pace(NamedTuple):
    """How fast a run went through its schedule.

    Attributes:
        clock: Gives the schedule's step for each of the run's updates.
        speed: The schedule's steps for each update, or None if it went by the examples consumed.
    """

    clock: Callable[[Array], Array]
    speed: float | None


@dataclass(frozen=True, eq=False)
class _Paced(curves.Curve):
    curve: curves.Curve
    pace: Pace

    def evaluate(self, xp: Backend, step: Array) -> Array:
        # An audit evaluates only in NumPy, so the clock may use plain operators.
        return self.curve.evaluate(xp, xp.maximum(self.pace.clock(step), 0))


@dataclass(frozen=True)
class Behaviour:
    """The plan, and any faults. With the defaults, the run follows the plan.

    Attributes:
        curve: The plan's curve, with the `changes`.
        lag: What to subtract from a logged step. It includes the number of the log's first update.
        is_restart: Whether the lag is there because the schedule began again at that step.
        pace: How fast the schedule advances, or None if it does so once for each update.
        factor: What the rate is multiplied by.
        stuck_at: The rate, if it no longer changes. It hides the other faults.
        changes: The plan's fields that had other values.
    """

    curve: curves.Curve
    lag: int
    is_restart: bool = False
    pace: Pace | None = None
    factor: float = 1
    stuck_at: float | None = None
    changes: tuple[Change, ...] = ()

    def applied_to(self, fit: Fit) -> Fit:
        """Returns the log with this behaviour's curve, which is to be read with its `lag`."""
        if self.stuck_at is not None:
            stuck = fit.against(curves.Constant(self.stuck_at))
            stuck.factor = 1  # Even that of a group.
            return stuck
        curve = self.curve if self.pace is None else _Paced(self.curve, self.pace)
        return fit.against(curve).scaled(self.factor)

    def first_mismatch(self, fit: Fit, start: int) -> int:
        """Returns the first row from `start` on that this does not reproduce, or `row_count`."""
        return self.applied_to(fit).first_mismatch(self.lag, start)


class Segment(NamedTuple):
    """The rows from `start` until `stop`, and the behaviour that reproduces them."""

    start: int
    stop: int
    behaviour: Behaviour

    @property
    def summary(self) -> tuple[object, ...]:
        """A key that is equal for segments that would be reported alike."""
        each = self.behaviour
        speed = each.pace and each.pace.speed
        return self.stop, each.lag, speed, each.factor, each.stuck_at, each.changes
