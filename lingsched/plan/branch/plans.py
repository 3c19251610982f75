"""`branch`: puts the new plan together, and verifies its past."""

import warnings

from lingsched import curves
from lingsched.errors import ConfigError, under
from lingsched.hyperparams import checking
from lingsched.plan import Plan, as_plan
from lingsched.plan.branch import continuation, new_run, simplify
from lingsched.plan.branch.comparing import first_difference
from lingsched.plan.branch.original_schedule import Course
from lingsched.plan.branch.request import Request, checked
from lingsched.plan.purposes import rate_names
from lingsched.run import Clock, Run


def branch(
    plan: Plan | Plan.Params,
    at: float | str,
    *,
    cooldown: float | str | None = None,
    extend_to: float | str | None = None,
    shape: str | None = None,
    power: float | None = None,
    final: float | None = None,
    warmup: float | str | None = None,
    peak: float | None = None,
    batch_size: float | str | None = None,
) -> Plan.Params:
    """A plan that has the same past and another future, as `lingsched branch` writes it.

    Every schedule keeps its values up to `at`, so a checkpoint of that step resumes under the new
    plan. From there each rate goes on with no jump. Any other schedule, such as a momentum, goes on
    as planned; if it was timed to end with a run that is extended, it moves with the end.

    An amount is a number of steps, or text such as `5 epochs`. A `%` is a share of the old run.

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
        extend_to: In place of `cooldown`, the run's new length. The rate decays to the old plan's
            final value at the new end. A warm-up is finished first. A rate that is on a plateau
            stays there, and what followed it comes as much later as the run is longer.
        shape: The decay's, as in a phase. By default `linear` for a cooldown, and for an extension
            that of the old decay.
        power: For the shapes `polynomial` and `cosine`, the exponent.
        final: The rate at the new end. Any further rates keep their proportion to the main one.
        warmup: The length of a new warm-up, which begins at `at`.
        peak: The rate that it climbs to. By default the old plan's highest.
        batch_size: The batch size from `at` on. It does not change the rate.

    Returns:
        New Params, to `save` or to `Instantiate`.

    Raises:
        ConfigError: An argument is wrong, a schedule is written in raw framework code, or the past
            could not be kept.
    """
    plan = as_plan(plan)
    request = checked(
        at=at,
        cooldown=cooldown,
        extend_to=extend_to,
        shape=shape,
        power=power,
        final=final,
        warmup=warmup,
        peak=peak,
        batch_size=batch_size,
    )
    new_run.remove_shares(request, plan.run)
    _refuse_raw_code(plan)
    run = new_run.new_run(plan.run, request)
    params = _branched(plan, request, run)
    _verify_past(plan, params.Instantiate(), new_run.fork_step(plan.run, request))
    _warn_of_fixed_rates(plan)
    _warn_of_dev_metrics(plan, request)
    return params


def _refuse_raw_code(plan: Plan) -> None:
    for name, schedule in plan.items():
        if any(isinstance(node, curves.Opaque) for node in schedule.curve.externals):
            raise ConfigError(
                "is written in raw framework code, so its past cannot be verified. Give its class "
                "a Curve method, or put it in a Branch yourself",
                f"schedules.{name}",
            )


def _branched(plan: Plan, request: Request, run: Run) -> Plan.Params:
    fork = continuation.Fork(request, plan.run, Clock.of(run).after(request.at))
    courses = {name: Course(schedule, plan.total_steps) for name, schedule in plan.items()}
    main, *other_rates = rate_names(plan)
    schedules = {}
    for name, course in courses.items():
        if name == main:
            future = continuation.of_rate(course, fork, scale=1, is_main=True)
        elif name in other_rates:
            scale = course.peak / courses[main].peak if courses[main].peak else 1
            future = continuation.of_rate(course, fork, scale, is_main=False)
        else:
            future = continuation.of_other(course, fork)
        with under(f"schedules.{name}"):
            schedules[name] = simplify.plainest(plan.params.schedules[name], future, plan.run, run)
    # New Params, which no longer blame their faults on the lines of the old file.
    sections = {name: value for name, value in vars(plan.params.Copy()).items() if name != "cls"}
    sections |= {"run": run.params.Copy(), "schedules": schedules}
    return checking.typed_copy(Plan.Params().Set(**sections))


def _verify_past(old: Plan, new: Plan, fork: int) -> None:
    # The step of the branch is included, since a checkpoint holds the rate of its next update.
    for name, schedule in old.items():
        step = first_difference(schedule, new[name], until=fork + 1)
        if step is not None:
            raise ConfigError(
                f"would change at step {step:,}, which is in the past. Give its amounts in steps, "
                "and branch that",
                f"schedules.{name}",
            )
    if old.run.params.batch_size is not None and _batches(old.run, fork) != _batches(new.run, fork):
        raise ConfigError("would change in the past. Give its stages in steps", "run.batch_size")


def _batches(run: Run, until: int) -> list[tuple[int, float]]:
    """Each step before `until` at which the batch has a new size, with that size."""
    unit = new_run.batch_unit(run)
    batches: list[tuple[int, float]] = []
    for step in [0, *run.batch_changes()]:
        size = run.batch_size_at(step, unit)
        if step < until and (not batches or size != batches[-1][1]):
            batches.append((step, size))
    return batches


def _warn_of_fixed_rates(plan: Plan) -> None:
    if plan.optimizer is None:
        return
    places = {"optimizer": plan.params.optimizer}
    for index, group in enumerate(plan.params.optimizer.groups):
        places[f"optimizer.groups[{index}]"] = group
    for path, settings in places.items():
        if isinstance(settings.learning_rate, int | float) and settings.learning_rate > 0:
            warnings.warn(
                f"{path}.learning_rate is a fixed number, so it does not decay. "
                "To have it follow, make it a Constant schedule, and branch that plan.",
                stacklevel=3,
            )


def _warn_of_dev_metrics(plan: Plan, request: Request) -> None:
    if request.warmup is None and not request.final:
        return
    for name in rate_names(plan):
        if any(plan[name].Trackers()):
            warnings.warn(
                f"the new peak and final value of {name} are for a DevBased factor of 1. "
                "Each drop lowers them, and so do those that the run has had already.",
                stacklevel=3,
            )
