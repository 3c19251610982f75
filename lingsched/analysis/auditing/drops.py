"""Takes the drops of a `DevBasedSchedule` from a log, when there is no history to give them."""

from lingsched import curves
from lingsched.analysis.auditing.fitting import Fit
from lingsched.schedule import BaseSchedule

_MAX_DROPS = 1000


def with_logged_drops(fit: Fit, schedule: BaseSchedule, numbered_from: int) -> tuple[Fit, int]:
    """Adds a drop at each row that departs, for as long as the schedule's rule allows one.

    Returns:
        The log held against the schedule with those drops, and their number. It is `fit` and 0
        unless the schedule has exactly one `DevBasedSchedule`, and that has no records.
    """
    trackers = [tracker for _, tracker in schedule.Trackers()]
    if len(trackers) != 1:
        return fit, 0
    [tracker] = trackers
    has_records = tracker.state.last_step >= 0
    if has_records:
        return fit, 0

    def following(factor: curves.Curve) -> Fit:
        return fit.against(curves.Replay(schedule.curve, {tracker: factor}))

    rule = tracker.rule
    drop_steps: list[int] = []
    factors = [float(tracker.state.factor)]
    earliest_drop = 0.0
    row = fit.first_mismatch(numbered_from)
    while row < fit.row_count and len(drop_steps) <= _MAX_DROPS:
        factor = max(factors[-1] * rule.decay, rule.min_factor)
        if factor >= factors[-1]:
            break
        # The drop came after the row before this one, and at least a window after the last drop.
        # A log that begins in mid-run may have missed some drops.
        step_before = int(fit.steps[row - 1]) - numbered_from if row > 0 else 0
        step = int(fit.steps[row]) - numbered_from
        earliest_drop = max(earliest_drop + rule.window, step_before + 1)
        if earliest_drop > step:
            break
        drop_steps.append(step)
        factors.append(factor)
        row = following(curves.Constant(factor)).first_mismatch(numbered_from, row)
    if row < fit.row_count:
        # A drop that did not even explain its own row is not the reason for the departure.
        departure_step = fit.steps[row] - numbered_from
        drop_steps = [step for step in drop_steps if step < departure_step]
    count = len(drop_steps)
    return following(curves.table(drop_steps, factors[: count + 1])), count
