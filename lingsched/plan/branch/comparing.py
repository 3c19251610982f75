"""Whether two schedules would give the same values, whatever a dev metric does."""

from lingsched.plan.diff import compare_curves
from lingsched.schedule import BaseSchedule
from lingsched.schedule.stateful import replayed

# A floor under a `DevBased` shows only once the factor has fallen.
_FACTORS_TRIED = (1, 1e-3)


def with_factor(schedule: BaseSchedule, factor: float) -> BaseSchedule:
    """A view of the schedule in which each `DevBased` has this factor throughout."""
    drops = [[(0, factor)] for _ in schedule.Trackers()]
    return replayed(schedule, drops) if drops else schedule


def first_difference(a: BaseSchedule, b: BaseSchedule, until: int) -> int | None:
    """The first step before `until` at which the two may differ, or None if there is none."""
    rules_a = [tracker.rule for _, tracker in a.Trackers()]
    rules_b = [tracker.rule for _, tracker in b.Trackers()]
    if rules_a != rules_b:
        return 0
    factors = _FACTORS_TRIED if rules_a else (1,)
    for factor in factors:
        gap = compare_curves(
            with_factor(a, factor).curve, with_factor(b, factor).curve, until
        ).first
        if gap is not None:
            return gap.step
    return None
