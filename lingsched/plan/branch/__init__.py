"""Builds a plan that keeps an old plan's values up to a step, and continues differently.

`request` validates the arguments, and `new_run` builds the new `run`. For each schedule,
`original_schedule` analyses what was planned, `continuation` decides what follows the branch, and
`simplify` finds the simplest Params for that. This module joins the steps, and verifies the past.
"""

import warnings
from dataclasses import dataclass, replace

from lingsched import curves
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import checking
from lingsched.plan import Plan, as_plan, sampling
from lingsched.plan.branch import continuation, new_run, simplify
from lingsched.plan.branch.original_schedule import OriginalSchedule
from lingsched.plan.branch.request import Request, parse_request
from lingsched.plan.diff import compare_batches, compare_schedules
from lingsched.plan.landmarks import PhaseSummary, landmarks
from lingsched.plan.lint import Finding, lint
from lingsched.plan.purposes import rate_names
from lingsched.run import Clock
from lingsched.schedule import BaseSchedule, Constant

__all__ = ["branch"]


def branch(
    plan: Plan | Plan.Params,
    at: float | str,
    *,
    cooldown: float | str | None = None,
    extend_to: float | str | None = None,
    shorten_to: float | str | None = None,
    shape: str | None = None,
    power: float | None = None,
    final: float | None = None,
    warmup: float | str | None = None,
    peak: float | None = None,
    batch_size: float | str | None = None,
) -> Plan.Params:
    """Returns a plan with the same past and a new continuation, as `lingsched branch` does.

    Every schedule keeps its values up to `at`, so a checkpoint of that step resumes under the new
    plan. From there each rate continues without a jump. Any other schedule, such as a momentum,
    continues as planned; if it was timed to end with a run that is extended, it moves with the end.
    A rate that is a fixed number becomes a schedule, if it has to change.

    An amount is a number of steps, or text such as `5 epochs`. A `%` is a fraction of the old run.

    >>> import lingsched
    >>> rate = {"cls": "WarmupStableDecay", "peak": 1, "warmup": "2%", "decay": "20%"}
    >>> old = lingsched.from_dict({"run": {"length": 1000}, "schedules": {"lr": rate}})
    >>> branch(old, at=500, cooldown=100).Instantiate()["lr"]([10, 500, 550]).tolist()
    [0.5, 1.0, 0.5]
    >>> branch(old, at=500, extend_to=2000).Instantiate()["lr"]([10, 1800, 1900]).tolist()
    [0.5, 1.0, 0.5]

    Args:
        plan: The plan that the run has followed so far, or its Params.
        at: The step of the checkpoint: the number of updates that have been made.
        cooldown: Ends the run this long after `at`, with the rate falling to 0.
        extend_to: Instead of `cooldown`, the run's new length. The rate decays to the old plan's
            final value at the new end. A warm-up is finished first. A rate that is on a plateau
            stays there, and what followed the plateau is delayed to the new end.
        shorten_to: Like `extend_to`, for a length that is less than the old one.
        shape: The decay's shape, as in a phase. By default `linear` for a cooldown, and the old
            decay's shape for an extension.
        power: For the shapes `polynomial` and `cosine`, the exponent.
        final: The rate at the new end. Any further rates keep their proportion to the main one.
        warmup: The length of a new warm-up, which begins at `at`.
        peak: The rate at the end of that warm-up. By default the old plan's peak.
        batch_size: The batch size from `at` on. It does not scale the rate. Alone, it keeps the
            run's length in its own unit; if that is data, each value stays at its token or example.

    Returns:
        New Params, to `save` or to `Instantiate`.

    Raises:
        ConfigError: An argument is wrong, a schedule is written in raw framework code, or the past
            could not be kept.
    """
    result = branch_plan(
        as_plan(plan),
        at=at,
        cooldown=cooldown,
        extend_to=extend_to,
        shorten_to=shorten_to,
        shape=shape,
        power=power,
        final=final,
        warmup=warmup,
        peak=peak,
        batch_size=batch_size,
    )
    params: Plan.Params = result.new.params
    return params


@dataclass(frozen=True)
class BranchResult:
    """A branched plan whose past has been verified.

    Attributes:
        old: The plan that was branched.
        new: The new plan.
        step: The step of the branch.
        sampled: Whether the past was verified at only a sample of its steps.
    """

    old: Plan
    new: Plan
    step: int
    sampled: bool

    def remaining_phases(self, name: str) -> list[PhaseSummary]:
        """Returns the phases of one of the new schedules, from the branch on."""
        length = sampling.horizon(self.new[name].curve, self.new.total_steps)
        phases = landmarks(self.new[name], max(length, self.step + 1)).phases
        first, *later = [phase for phase in phases if phase.stop > self.step]
        value = self.new[name].Replayed()(self.step)
        return [replace(first, start=self.step, first=value), *later]

    def new_findings(self) -> list[Finding]:
        """Returns the lint findings that the new plan has and the old one did not."""
        known = {(finding.code, finding.step) for finding in lint(self.old)}
        return [finding for finding in lint(self.new) if (finding.code, finding.step) not in known]


def branch_plan(old: Plan, **arguments: object) -> BranchResult:
    """Like `branch`, but returns the instantiated plan, and how its past was verified."""
    request = parse_request(arguments, old.run)
    _refuse_raw_code(old)
    step = new_run.branch_step(old.run, request)
    new = old
    # The batch size comes first, since it determines how many steps an amount of tokens takes.
    if request.batch_size is not None:
        new = _change_batch_size(new, request, step)
    if request.moves_end:
        new = _move_end(new, request, step)
    sampled = _verify_past(old, new, step)
    _warn_about_dev_metrics(new, request)
    return BranchResult(old, new, step, sampled)


def _refuse_raw_code(plan: Plan) -> None:
    for name, schedule in plan.items():
        if any(isinstance(node, curves.Opaque) for node in schedule.curve.externals):
            raise ConfigError(
                "is written in raw framework code, so its past cannot be verified. Give its class "
                "a Curve method, or put it in a Branch yourself",
                f"schedules.{name}",
            )


def _change_batch_size(plan: Plan, request: Request, step: int) -> Plan:
    run = new_run.with_batch_size(plan.run, request, step)
    schedules = dict(plan.params.schedules)
    for name, params in schedules.items():
        with error_path(f"schedules.{name}"):
            continued = continuation.continue_at_new_batch_size(params, plan.run, run, request.at)
            if continued is not None:
                schedules[name] = simplify.simplest_params(params, continued, plan.run, run)
    return _replace_sections(plan, run=run.params, schedules=schedules)


def _move_end(plan: Plan, request: Request, step: int) -> Plan:
    run = new_run.with_new_end(plan.run, request, step)
    point = continuation.BranchPoint(request, Clock.of(run).after(request.at))
    as_written, plan = plan, _schedule_fixed_rates(plan)
    originals = {name: OriginalSchedule(plan[name], plan.total_steps) for name in plan}
    main, *other_rates = rate_names(plan)
    schedules = {}
    for name, original in originals.items():
        if name == main:
            continued = continuation.continue_rate(original, point, scale=1, is_main=True)
        elif name in other_rates:
            scale = original.peak / originals[main].peak if originals[main].peak else 1
            continued = continuation.continue_rate(original, point, scale, is_main=False)
        else:
            continued = continuation.continue_other(original, point)
        with error_path(f"schedules.{name}"):
            params = plan.params.schedules[name]
            schedules[name] = simplify.simplest_params(params, continued, plan.run, run)
    added = schedules.keys() - as_written.keys()
    if all(isinstance(schedules[name], Constant.Params) for name in added):
        # The fixed rates have not changed, as in most extensions, so they can stay numbers.
        plan, schedules = as_written, {name: schedules[name] for name in as_written}
    return _replace_sections(plan, run=run.params, schedules=schedules)


def _schedule_fixed_rates(plan: Plan) -> Plan:
    """Returns the plan with a `Constant` schedule for each fixed rate, so that it can decay."""
    if plan.optimizer is None:
        return plan
    section = plan.params.optimizer.Copy()
    owners = {f"group_{index}_learning_rate": group for index, group in enumerate(section.groups)}
    schedules: dict[str, BaseSchedule.Params] = dict(plan.params.schedules)
    for name, owner in ({"learning_rate": section} | owners).items():
        if isinstance(owner.learning_rate, int | float) and owner.learning_rate > 0:
            while name in schedules:
                name += "_"
            schedules[name] = Constant.Params().Set(value=owner.learning_rate)
            owner.learning_rate = name
    return _replace_sections(plan, schedules=schedules, optimizer=section)


def _replace_sections(plan: Plan, **sections: object) -> Plan:
    # Fresh Params have no origin, so their errors do not point at lines of the old file.
    kept = {name: value for name, value in vars(plan.params).items() if name != "cls"}
    return checking.typed_copy(Plan.Params().Set(**kept | sections)).Instantiate()


def _verify_past(old: Plan, new: Plan, step: int) -> bool:
    """Raises unless the plans agree up to `step`. Returns whether only a sample was compared."""
    sampled = False
    for name, schedule in old.items():
        # The step of the branch is included, since a checkpoint holds the rate of its next update.
        result = compare_schedules(schedule, new[name], until=step + 1)
        if result.first_step is not None:
            raise ConfigError(
                f"would change at step {result.first_step:,}, which is in the past. "
                "Give its amounts in steps, and branch that plan",
                f"schedules.{name}",
            )
        sampled = sampled or result.sampled
    if compare_batches(old.run, new.run, until=step):
        raise ConfigError("would change in the past. Give its stages in steps", "run.batch_size")
    return sampled


def _warn_about_dev_metrics(plan: Plan, request: Request) -> None:
    if request.warmup is None and not request.final:
        return
    for name in rate_names(plan):
        if any(plan[name].Trackers()):
            warnings.warn(
                f"the new peak and final value of {name} are for a DevBased factor of 1. "
                "Every drop of the factor lowers them, including the drops so far.",
                stacklevel=4,
            )
