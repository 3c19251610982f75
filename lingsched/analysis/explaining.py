"""`audit`, which turns to `infer` for a log that no known fault explains."""

from dataclasses import replace

from lingsched.analysis.auditing.verdict import Audit, compare
from lingsched.analysis.inferring.api import inference
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.plan.diff import diff
from lingsched.plan.file_format import saving
from lingsched.schedule import BaseSchedule
from lingsched.schedule.base import require_schedule

_OTHER_SHAPE = "its shape differs"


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
    - `unexplained`: no faults fit. It has any `plan` that `infer` finds, and its `differences`.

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
    return with_inferred_plan(compare(require_schedule(schedule), log, plan=plan), schedule, log)


def with_inferred_plan(result: Audit, schedule: BaseSchedule, log: Log) -> Audit:
    """Adds to an unexplained departure the plan that the log does follow, if there is one."""
    if [finding["kind"] for finding in result.findings] != ["unexplained"]:
        return result
    try:
        inferred = inference(log)
    except ConfigError:
        return result  # The log has too few rows.
    if inferred.departure is not None:
        return result
    differences = _differences(schedule, inferred.params.Instantiate()["learning_rate"])
    if log.epochs is not None and log.epochs.is_nominal:
        inferred.params.run.steps_per_epoch = None
        differences = [_OTHER_SHAPE]  # The others are in steps.
    config = saving.to_dict(inferred.params)
    [finding] = result.findings
    text = f"{finding['explanation']} The log follows another plan: {'; '.join(differences)}."
    text = " ".join([text, *inferred.left_open])
    details = {"plan": config, "differences": differences, "explanation": text}
    return replace(result, findings=[finding | details])


def _differences(planned: BaseSchedule, found: BaseSchedule) -> list[str]:
    """Describes each field that differs or, if any class does, only that."""
    old_plan, new_plan = (
        Plan.Params()
        .Set(run=each.run.params, schedules={"learning_rate": each.params})
        .Instantiate()
        for each in (planned, found)
    )
    fields = {
        path.removeprefix("schedules.learning_rate."): values
        for path, values in diff(old_plan, new_plan).fields.items()
        if path.startswith("schedules.")
    }
    if "cls" in fields:
        fields = {"cls": fields["cls"]}
    elif any(path.endswith(".cls") for path in fields):
        return [_OTHER_SHAPE]
    return [f"{name} is {_text(new)}, not {_text(old)}" for name, (old, new) in fields.items()]


def _text(value: object) -> str:
    return "the default" if value is None else str(value)
