"""`audit`, which explains a departure by faults or by another plan, whichever is simpler."""

import functools
from dataclasses import replace

from lingsched.analysis.auditing import costs
from lingsched.analysis.auditing.diagnosis import diagnose
from lingsched.analysis.auditing.findings import Diagnosis
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.variants import Variants
from lingsched.analysis.auditing.verdict import Audit, compare, departure_of
from lingsched.analysis.other_plan import find_other_plan
from lingsched.config.loading import ConfigFile
from lingsched.logs import Log
from lingsched.logs.log import describe_step
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule


def audit(schedule: BaseSchedule, log: Log, *, plan: Plan | None = None) -> Audit:
    """Checks that a run logged a schedule's values, as `lingsched audit` does.

    A row agrees within the rounding of its text, and some errors of float32. The log may number its
    updates or its epochs from 0 or from 1, and a row for an epoch may have its first, last or mean
    rate. If the log departs, the findings are the fewest faults that together reproduce every row.
    Their numbers are relative to the schedule, and one that ends has an `until_step`.

    - `frozen`: the value is stuck at `rate`.
    - `scale`: it is `factor` times the schedule's.
    - `restart`: the schedule began again.
    - `pace`: the schedule ran at `speed` times its proper pace. If it went by examples, None.
    - `lag`: the run trails by `lag` steps, or leads if that is negative.
    - `field`: the run had another `value` in one `field`. The rows match with the `overrides`,
      and also with each list in `alternatives`.
    - `unexplained`: no faults fit, or other settings are the simpler explanation. It has any
      `plan` that `infer` finds, and its `differences`.

    >>> import numpy as np
    >>> from lingsched import schedule
    >>> p = schedule.Cosine.Params().Set(total_steps=1000)
    >>> s = p.Instantiate()
    >>> steps = np.arange(0, 1000, 50)
    >>> audit(s, Log(steps, s(steps))).verdict
    'matches'
    >>> [finding] = audit(s, Log(steps, 8 * s(steps))).findings
    >>> finding["kind"], finding["factor"]
    ('scale', 8.0)
    >>> with_floor = p.Set(final_value=0.1).Instantiate()
    >>> audit(s, Log(steps, with_floor(steps))).findings[0]["overrides"]
    ['schedules.learning_rate.final_value=0.1']

    Args:
        schedule: What the run should have followed, such as `plan["learning_rate"]`. If it has one
            `DevBasedSchedule`, and that has no history, the drops are taken from the log.
        log: What the run logged, as `read_log` gives it.
        plan: The plan that has the schedule. With it, the facts of the run are among the fields
            that are tried. Without it, overrides take the schedule to be named `learning_rate`.

    Returns:
        The verdict. If the log departs, where and why; if it cannot tell, what would settle it.

    Raises:
        ConfigError: The log has no rows, or the schedule is not one of the plan's.
    """
    return explain(require_schedule(schedule), log, plan)


def explain(
    schedule: BaseSchedule,
    log: Log,
    plan: Plan | None = None,
    file: ConfigFile | None = None,
    factor: float = 1,
) -> Audit:
    """Audits a log against `factor` times a schedule of a `plan` that was loaded from `file`."""
    variants = replace(Variants.of(schedule, plan, file), epochs=log.epochs)
    return compare(schedule, log, factor, functools.partial(_simplest, schedule, variants, factor))


def _simplest(
    schedule: BaseSchedule, variants: Variants, factor: float, readings: list[Reading], log: Log
) -> Diagnosis:
    faults = diagnose(readings, variants, log)
    kinds = [each["kind"] for each in faults.findings]
    is_odd = kinds[0] in ("field", "unexplained") and faults.cost > costs.ROUND_SETTING
    other = find_other_plan(schedule, log, factor) if len(kinds) > 1 or is_odd else None
    # A plan that the run lags behind does not give the lags, so one fault and its lags say more.
    has_one_cause = len(kinds) - kinds.count("lag") <= 1 and kinds != ["unexplained"]
    if other is None or (other.inferred.departure and has_one_cause):
        return faults
    advantage = costs.against_another_plan(faults.cost, kinds) - other.cost
    is_close = abs(advantage) <= costs.CLOSE_CALL and set(kinds) != {"field"}
    if advantage <= 0:
        remark = f"the rates would also fit the plan that `lingsched infer` finds: {other.summary}"
        return faults._replace(remarks=(*faults.remarks, remark)) if is_close else faults
    first_epoch = faults.reading.first_epoch
    listed = " ".join(
        f"From {describe_step(log, each['from_step'], first_epoch)}, {each['explanation']}"
        for each in faults.findings
    )
    remarks = (f"the rates would also fit these faults. {listed}",) if is_close else ()
    fitting = (each for each in readings if each.of(each.fit.against(other.curve)).matches)
    reading = next(fitting, faults.reading)
    found = other.as_finding(departure_of(reading).step)
    return Diagnosis([found], reading, other.cost, remarks)
