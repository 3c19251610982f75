"""Completes a plan with what a trainer knows of its run, and refuses one that contradicts it."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import NamedTuple

from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import checking
from lingsched.optim.settings import SCHEDULED
from lingsched.plan import Plan, refuse_unconverted
from lingsched.run import Run
from lingsched.schedule import BaseSchedule


class TrainerFacts(NamedTuple):
    """What a trainer is about to do. A fact that it cannot know is None.

    Attributes:
        length: The number of its updates.
        steps_per_epoch: The number of those in one epoch.
        batch_size: The examples in one update, over all processes and accumulated batches.
        accumulate: The batches in one update.
        settings: For each of those four names, the trainer's own settings that decide it.
    """

    length: int | None
    steps_per_epoch: int | None
    batch_size: int | None
    accumulate: int
    settings: Mapping[str, str]


def require_plan(plan: object, *, needs_optimizer: bool = True) -> Plan.Params:
    """Returns a copy of the Params of a user's plan, or raises if a trainer cannot follow it."""
    params = plan.params if isinstance(plan, Plan) else plan
    if not isinstance(params, Plan.Params):
        with error_path("plan"):
            fix = "Get them from lingsched.load or lingsched.from_dict"
            raise InvalidValueError("a plan, or a plan's Params", plan, fix)
    refuse_unconverted(params)
    # With no section, only the rate has something to drive.
    is_rate_only = [name for name in SCHEDULED if name in params.schedules] == ["learning_rate"]
    if params.optimizer is None and (needs_optimizer or not is_rate_only):
        with _in_its_config(params):
            raise ConfigError("must be set, as in `optimizer: {name: adamw}`", "optimizer")
    # Until their types are checked, the sections may still be the dicts that the user set.
    return checking.typed_copy(params)


def complete(plan: Plan | Plan.Params, facts: TrainerFacts) -> Plan:
    """Returns the plan for a trainer's run. Params get the facts that they lack."""
    if isinstance(plan, Plan):
        return plan
    params = checking.typed_copy(plan)
    run = params.run
    has_length = run.length is not None
    if run.batch_size is None:
        run.batch_size = facts.batch_size
    if run.steps_per_epoch is None and run.examples_per_epoch is None:
        run.steps_per_epoch = facts.steps_per_epoch
    if run.length is None:
        run.length = facts.length
    try:
        return params.Instantiate()
    except ConfigError as error:
        setting = facts.settings["length"]
        if run.length is None:
            error.problem += f". The trainer's {setting} does not fix the number of updates"
        elif not has_length and "run.length" in error.problem:
            error.problem += f". Here run.length comes from the trainer's {setting}"
        raise


def followed(plan: Plan) -> Mapping[str, BaseSchedule]:
    """Returns the schedules that a trainer's optimizer follows, by name."""
    if plan.optimizer is None:
        return {"learning_rate": plan["learning_rate"]}
    return plan.optimizer.followed


def check(plan: Plan, facts: TrainerFacts, step: int) -> None:
    """Raises a `ConfigError` if the plan contradicts a trainer that starts or resumes at `step`."""
    # The length comes last, since a wrong batch or epoch would explain it.
    with _in_its_config(plan.params):
        _check_accumulation(plan, facts)
        _check_batch_size(plan.run, facts, step)
        _check_epoch(plan.run, facts, step)
        _check_length(plan.run, facts)


def _in_its_config(params: Plan.Params) -> AbstractContextManager[None]:
    """Gives an error the whole path, if the plan is a part of a larger config."""
    return error_path("" if params._origin is None else params._origin.key)


def _conflict(field: str, ours: str, theirs: str, setting: str) -> ConfigError:
    return ConfigError(
        f"makes {ours}, but the trainer has {theirs}. Remove it to take the trainer's, "
        f"or change the trainer's {setting}",
        field,
    )


def _check_accumulation(plan: Plan, facts: TrainerFacts) -> None:
    ours = 1 if plan.optimizer is None else plan.optimizer.accumulate
    if ours not in (1, facts.accumulate):
        raise _conflict(
            "optimizer.accumulate",
            ours=f"an update of {ours} batches",
            theirs=str(facts.accumulate),
            setting=facts.settings["accumulate"],
        )


def _check_batch_size(run: Run, facts: TrainerFacts, step: int) -> None:
    if facts.batch_size is None or run.params.batch_size is None:
        return
    try:
        size = run.batch_size_at(step)
    except ConfigError:
        return  # It is in tokens, and neither the plan nor a trainer says how many an example has.
    setting = facts.settings["batch_size"]
    if not run.is_steady("examples", step):
        field = "run.batch_size" if run.params.batch_ramp is None else "run.batch_ramp"
        ours = f"a batch that starts at {size:,} examples and changes"
        raise _conflict(field, ours, f"{facts.batch_size:,} throughout", setting)
    if size != facts.batch_size:
        ours = f"an update of {size:,} examples"
        raise _conflict("run.batch_size", ours, f"{facts.batch_size:,}", setting)


def _check_epoch(run: Run, facts: TrainerFacts, step: int) -> None:
    if facts.steps_per_epoch is None:
        return
    try:
        epochs_per_step = run.consumed(step + 1, "epochs") - run.consumed(step, "epochs")
    except ConfigError:
        return  # The plan does not say how long an epoch is.
    exact = 1 / epochs_per_step
    # If `branch` has changed the batch size, it knew the epoch only to within one earlier batch.
    slack = run.consumed(1, "epochs") / epochs_per_step
    if run.is_steady("epochs", 0):
        slack = Fraction(0)
    # A trainer either trains on an epoch's last, short batch, or drops it.
    if not math.floor(exact - slack) <= facts.steps_per_epoch <= math.ceil(exact + slack):
        field = "examples_per_epoch" if run.params.steps_per_epoch is None else "steps_per_epoch"
        ours = f"an epoch of {float(exact):,.10g} updates"
        theirs = f"{facts.steps_per_epoch:,}"
        raise _conflict(f"run.{field}", ours, theirs, facts.settings["steps_per_epoch"])


def _check_length(run: Run, facts: TrainerFacts) -> None:
    if run.total_steps is None or facts.length in (None, run.total_steps):
        return
    ours = f"{run.total_steps:,} updates"
    raise _conflict("run.length", ours, f"{facts.length:,}", facts.settings["length"])
