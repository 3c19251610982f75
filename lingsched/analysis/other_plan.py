"""The plan that `infer` finds for a departing log, and how it differs from the user's."""

from dataclasses import replace
from typing import NamedTuple

from lingsched.analysis.auditing import costs, settings
from lingsched.analysis.auditing.findings import Finding, finding
from lingsched.analysis.auditing.tolerance import slack
from lingsched.analysis.inferring.api import Inference, inference
from lingsched.analysis.inferring.search import LAG_ADVICE
from lingsched.curves import Curve
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.plan import Plan, sampling
from lingsched.plan.diff import diff
from lingsched.plan.file_format import saving
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

_Differences = dict[str, tuple[object, object]]
"""The planned and the found value of each field that differs."""


class OtherPlan(NamedTuple):
    """A plan that the log follows, or only lags behind.

    Attributes:
        inferred: The plan, and what the log leaves open.
        curve: Its schedule's curve.
        differences: Each difference from the user's plan, in words.
        cost: That of all the differences.
        preface: What must be said before them.
    """

    inferred: Inference
    curve: Curve
    differences: list[str]
    cost: float
    preface: str = ""

    @property
    def summary(self) -> str:
        """The differences as one clause."""
        return self.preface + "; ".join(self.differences)

    def as_finding(self, from_step: int) -> Finding:
        """Returns the plan as the explanation of a log that departs at `from_step`."""
        # What follows a colon is advice to the user of `infer`.
        doubts = [each.partition(": ")[0].removesuffix(".") for each in self.inferred.left_open]
        text = ". ".join([f"the rates follow another plan: {self.summary}", *doubts]) + "."
        plan = saving.to_dict(self.inferred.params)
        return finding("unexplained", from_step, text, plan=plan, differences=self.differences)


def find_other_plan(schedule: BaseSchedule, log: Log, factor: float) -> OtherPlan | None:
    """Returns the plan nearest to `schedule` of which the log is `factor` times, if any."""
    if factor == 0:
        return None
    if factor != 1:
        rounding = slack(log) / factor
        log = replace(log, rates=log.rates / factor, rounding=rounding, possible_rounding=None)
    found = [_matching_inference(log)]
    if found[0] and found[0].left_open and log.stated_length is None and log.epochs is None:
        # What the rows leave open, such as where a straight decay ends, may be as planned.
        found.append(_matching_inference(log, schedule.run))
    plans = [_compared(schedule, inferred, log) for inferred in found if inferred]
    return min(filter(None, reversed(plans)), key=lambda plan: plan.cost, default=None)


def _matching_inference(log: Log, run: Run | None = None) -> Inference | None:
    try:
        inferred = inference(log, run)
    except ConfigError:
        return None  # The log has too few rows.
    return inferred if inferred.departure is None or LAG_ADVICE in inferred.left_open else None


def _compared(planned: BaseSchedule, inferred: Inference, log: Log) -> OtherPlan | None:
    """Returns None if the two plans are the same."""
    found = inferred.params.Instantiate()["learning_rate"]
    # In epochs of unknown length, steps mean nothing to the user.
    is_nominal = log.epochs is not None and log.epochs.is_nominal
    if is_nominal:
        inferred.params.run.steps_per_epoch = None
    fields, preface = _differences(planned, found), ""
    if fields is None and (as_planned := _matching_inference(_perfect_log(planned))):
        # One curve can be written with several classes, so both are taken as `infer` writes them.
        fields = _differences(as_planned.params.Instantiate()["learning_rate"], found)
        preface = f"with both written as {type(found).__name__}, "
    if fields == {}:
        return None
    if fields is None:
        text = f"cls is {type(found).__name__}, not {type(planned).__name__}"
        if is_nominal or type(found) is type(planned):
            text = "its shape differs"
        known = {None, 0, *(each.value for each in settings.find(planned.params, ""))}
        numbers = {each.value for each in settings.find(found.params, "")} - known
        cost = min(costs.of_settings(["cls", *numbers]), costs.ANY_PLAN)
        return OtherPlan(inferred, found.curve, [text], cost)
    amounts = [each.path for each in settings.find(found.params, "") if each.unit and is_nominal]
    texts = [
        f"it differs in {name}"
        if any(path.startswith(name) for path in amounts)
        else f"{name} is {_text(new)}, not {_text(old)}"
        for name, (old, new) in fields.items()
    ]
    values = [_what_is_new(*pair) for pair in fields.values()]
    return OtherPlan(inferred, found.curve, texts, costs.of_settings(values), preface)


def _perfect_log(schedule: BaseSchedule) -> Log:
    """What a whole run that follows the schedule would log."""
    replayed, length = schedule.Replayed(), schedule.run.total_steps
    steps = sampling.sample_steps(replayed.curve, sampling.horizon(replayed.curve, length))
    return Log(steps, replayed(steps), stated_length=length)


def _differences(planned: BaseSchedule, found: BaseSchedule) -> _Differences | None:
    """Returns None if the two differ in a class or in their number of parts."""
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
    for path, values in fields.items():
        if path.split(".")[-1] == "cls" or ("[" in path and None in values):
            return None
    return fields


def _what_is_new(old: object, new: object) -> object:
    """Of a list, that is only its new entries, and a None for each that it has lost."""
    if not isinstance(old, list) or not isinstance(new, list):
        return new
    return [each for each in new if each not in old] + [None] * (len(old) - len(new))


def _text(value: object) -> str:
    return "the default" if value is None else str(value)
