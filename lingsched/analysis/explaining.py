"""`audit`, which turns to `infer` for a log that no known fault explains."""

import math
from dataclasses import replace

from lingsched.analysis.auditing.findings import MAX_UPDATES_SKIPPED_AT_ONCE, Finding, finding
from lingsched.analysis.auditing.tolerance import slack
from lingsched.analysis.auditing.verdict import Audit, compare
from lingsched.analysis.inferring.api import Inference, inference
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.plan import Plan, sampling
from lingsched.plan.diff import diff
from lingsched.plan.file_format import saving
from lingsched.plan.round_numbers import round_to_digits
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
    - `unexplained`: no faults fit, or only several with unlikely numbers. It has any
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


def with_inferred_plan(result: Audit, schedule: BaseSchedule, log: Log, factor: float = 1) -> Audit:
    """Adds the plan that a log follows, if it should have `factor` times the schedule, and departs.

    That plan is the explanation if no faults fit, or if they need a number that nobody would have
    chosen. Beside other faults it is a remark, since the rates cannot tell the two apart.
    """
    is_unexplained = [each["kind"] for each in result.findings] == ["unexplained"]
    if factor == 0 or not (is_unexplained or _may_be_settings(result.findings)):
        return result
    inferred = _matching_inference(_divided(log, factor))
    if inferred is None:
        return result
    found = inferred.params.Instantiate()["learning_rate"]
    is_nominal = log.epochs is not None and log.epochs.is_nominal
    differences, preface = _differences(schedule, found, is_nominal), ""
    if not differences and (as_planned := _matching_inference(_perfect_log(schedule))):
        # One curve can be written with several classes, so both are taken as `infer` writes them.
        rewritten = as_planned.params.Instantiate()["learning_rate"]
        differences = _differences(rewritten, found, is_nominal)
        preface = f"with both written as {type(found).__name__}, " if differences else ""
    if not is_unexplained and not differences:
        return result
    if not differences and type(found) is not type(schedule) and not is_nominal:
        differences = [f"cls is {type(found).__name__}, not {type(schedule).__name__}"]
    differences = differences or ["its shape differs"]
    summary = preface + "; ".join(differences)
    if not is_unexplained and all(map(_is_round, result.findings)):
        remark = f"the log would match a plan with other settings: {summary}"
        return replace(result, remarks=[*result.remarks, remark])

    if is_nominal:
        inferred.params.run.steps_per_epoch = None
    first = result.findings[0]
    sentences = [
        first["explanation"] if is_unexplained else "no single fault fits.",
        f"The log follows another plan: {summary}.",
        # What follows a colon is advice to the user of `infer`.
        *(sentence.partition(": ")[0].removesuffix(".") + "." for sentence in inferred.left_open),
    ]
    details = {"plan": saving.to_dict(inferred.params), "differences": differences}
    only = finding("unexplained", first["from_step"], " ".join(sentences), **details)
    return replace(result, findings=[only])


def _may_be_settings(findings: list[Finding]) -> bool:
    """Fields are told as settings already, and no setting restarts a run or skips its updates."""
    kinds = {each["kind"] for each in findings}
    skips = any(0 < each.get("lag", 0) <= MAX_UPDATES_SKIPPED_AT_ONCE for each in findings)
    return len(findings) > 1 and kinds != {"field"} and "restart" not in kinds and not skips


def _is_round(fault: Finding) -> bool:
    ratio = fault.get("factor") or fault.get("speed") or 1
    return any(math.isclose(each, round_to_digits(each, 2)) for each in (ratio, 1 / ratio))


def _divided(log: Log, factor: float) -> Log:
    if factor == 1:
        return log
    return replace(
        log, rates=log.rates / factor, rounding=slack(log) / factor, possible_rounding=None
    )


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


def _differences(planned: BaseSchedule, found: BaseSchedule, names_only: bool) -> list[str]:
    """Describes each field that differs, or none if a class or the length of a list does.

    `names_only` is for steps that mean nothing to the user, as in epochs of unknown length.
    """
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
        is_in_one_item = "[" in path and None in (old, new)
        if path.split(".")[-1] == "cls" or is_in_one_item or (are_lists and len(old) != len(new)):
            return []
    if names_only:
        return [f"it differs in {name}" for name in fields]
    return [f"{name} is {_text(new)}, not {_text(old)}" for name, (old, new) in fields.items()]


def _text(value: object) -> str:
    return "the default" if value is None else str(value)
