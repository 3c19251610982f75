"""`audit`, which turns to `infer` for a log that no known fault explains."""

from dataclasses import replace

from lingsched.analysis.auditing.diagnosis import MAX_FAULTS
from lingsched.analysis.auditing.findings import finding
from lingsched.analysis.auditing.verdict import Audit, compare
from lingsched.analysis.inferring.api import Inference, inference
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.plan import Plan, sampling
from lingsched.plan.diff import diff
from lingsched.plan.file_format import saving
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
    - `unexplained`: no faults fit, or another plan is simpler than several faults. It has any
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
    return with_inferred_plan(compare(require_schedule(schedule), log, plan=plan), schedule, log)


def with_inferred_plan(result: Audit, schedule: BaseSchedule, log: Log) -> Audit:
    """Gives the plan that the log does follow, if no fault explains it or that plan is simpler.

    It is simpler than several faults if it has the same shape, and differs in no more settings.
    """
    kinds = [each["kind"] for each in result.findings]
    is_unexplained = kinds == ["unexplained"]
    # Fields are already told as settings, and no setting restarts a run or makes it skip updates.
    may_be_settings = set(kinds) - {"field"} and "restart" not in kinds
    if not is_unexplained and not (may_be_settings and 1 < len(kinds) <= MAX_FAULTS):
        return result
    inferred = _matching_inference(log)
    if inferred is None:
        return result
    found = inferred.params.Instantiate()["learning_rate"]
    differences = _differences(schedule, found)
    if differences is None and (as_planned := _matching_inference(_perfect_log(schedule))):
        # One curve can be written with several classes, so both are taken as `infer` writes them.
        differences = _differences(as_planned.params.Instantiate()["learning_rate"], found)
    if not is_unexplained and not (differences and len(differences) <= len(kinds)):
        return result
    if log.epochs is not None and log.epochs.is_nominal:
        inferred.params.run.steps_per_epoch = None
        differences = None  # They are in steps.
    elif not differences and type(found) is not type(schedule):
        differences = [f"cls is {type(found).__name__}, not {type(schedule).__name__}"]
    differences = differences or ["its shape differs"]
    first = result.findings[0]
    sentences = [
        first["explanation"] if is_unexplained else "no single fault fits.",
        f"The log follows another plan: {'; '.join(differences)}.",
        # What follows a colon is advice to the user of `infer`.
        *(sentence.partition(": ")[0].removesuffix(".") + "." for sentence in inferred.left_open),
    ]
    details = {"plan": saving.to_dict(inferred.params), "differences": differences}
    only = finding("unexplained", first["from_step"], " ".join(sentences), **details)
    return replace(result, findings=[only])


def _matching_inference(log: Log) -> Inference | None:
    try:
        inferred = inference(log)
    except ConfigError:
        return None  # The log has too few rows.
    return inferred if inferred.departure is None else None


def _perfect_log(schedule: BaseSchedule) -> Log:
    """What a whole run that follows the schedule would log."""
    replayed, length = schedule.Replayed(), schedule.run.total_steps
    steps = sampling.sample_steps(replayed.curve, sampling.horizon(replayed.curve, length))
    return Log(steps, replayed(steps), stated_length=length)


def _differences(planned: BaseSchedule, found: BaseSchedule) -> list[str] | None:
    """Describes each field that differs. Returns None if any class does, or any list's length."""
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
    for path, (old, new) in fields.items():
        are_lists = isinstance(old, list) and isinstance(new, list)
        if path.split(".")[-1] == "cls" or (are_lists and len(old) != len(new)):
            return None
    return [f"{name} is {_text(new)}, not {_text(old)}" for name, (old, new) in fields.items()]


def _text(value: object) -> str:
    return "the default" if value is None else str(value)
