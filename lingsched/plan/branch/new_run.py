"""The `run` of a branched plan: another end, perhaps another batch size, and the same past."""

import math
from fractions import Fraction
from typing import Any

from lingsched import units
from lingsched.errors import ConfigError, under
from lingsched.plan.branch.request import Request
from lingsched.run import Clock, Run, conversion
from lingsched.run.batches import BatchStage
from lingsched.units import Amount


def remove_shares(request: Request, old: Run) -> None:
    """Writes out, in place, each `%` of the old run that the user has asked for."""
    for name in ("at", "cooldown", "warmup"):
        if request.Get(name) is not None:
            with under(name):
                request.Set(**{name: without_share(request.Get(name), old)})
    with under("extend_to"):
        request.extend_to = _in_unit_of_length(request.extend_to, old.params)


def _in_unit_of_length(amount: Any, facts: Run.Params) -> Any:
    """A `%` as that share of the run's length, in the length's own unit. Any other stays."""
    if units.unit_of(amount) != "%":
        return amount
    return units.to_text(conversion.share_of_length(facts, units.parse(amount)))


def without_share(amount: float | str, old: Run) -> float | str:
    """An amount that will mean the same in a run of another length: a `%` becomes steps."""
    if units.unit_of(amount) != "%":
        return amount
    return in_steps(old.step_at(amount))


def in_steps(steps: int) -> int | str:
    """A number of steps as a person would write it, such as `45k`."""
    return units.to_text(Amount(Fraction(steps), "steps"))


def new_run(old: Run, request: Request) -> Run:
    """The run that `request` asks for. Its amounts must have been through `remove_shares`."""
    facts = old.params.Copy()
    _pin_batch_sizes(facts)
    fork = fork_step(old, request)
    if request.batch_size is not None:
        _change_batch_size(facts, old, request, fork)
    # The batches come first, since they say how many steps an amount of tokens takes.
    with under("batch_size"):
        endless = Run.from_params(facts.Set(length=None))
    if request.cooldown is not None:
        facts.length = _end_of_cooldown(endless, request.at, request.cooldown)
        return Run.from_params(facts)
    assert request.extend_to is not None
    with under("extend_to"):
        steps = endless.step_at(request.extend_to)
    _check_extension(old, fork, request.extend_to, steps)
    return Run.from_params(facts.Set(length=request.extend_to))


def fork_step(old: Run, request: Request) -> int:
    """The step that `at` names, which must be one that the old run gets to."""
    with under("at"):
        fork = old.step_at(request.at)
    if old.total_steps is not None and fork > old.total_steps:
        raise ConfigError(
            f"is step {fork:,}, and the run ends at step {old.total_steps:,}. Give the step of "
            "a checkpoint, or the length that the run really had, with --set run.length=...",
            "at",
        )
    return fork


def _check_extension(old: Run, fork: int, length: float | str, steps: int) -> None:
    if steps <= fork:
        raise ConfigError(
            f"is step {steps:,}, which is not after the branch at step {fork:,}. "
            "It is the length of the whole run, past included",
            "extend_to",
        )
    # By the old batch size, since a larger one takes fewer steps for the same tokens.
    if old.total_steps is not None and old.step_at(length) < old.total_steps:
        raise ConfigError(
            f"is less than the run's length, {old.params.length}. "
            "To end the run early, ask for a cooldown",
            "extend_to",
        )


def _end_of_cooldown(run: Run, at: float | str, cooldown: float | str) -> float | str:
    start, length = units.parse(at), units.parse(cooldown)
    fork = Clock.of(run).after(at)
    with under("cooldown"):
        end = fork.after(cooldown)
    if end.step == fork.step:
        raise ConfigError(f"is {cooldown}, which is less than one step. Raise it", "cooldown")
    if start.unit == length.unit:
        return units.to_text(Amount(start.size + length.size, start.unit))
    return in_steps(end.step)


def _pin_batch_sizes(facts: Run.Params) -> None:
    """Writes out each `%` at which the batch size changes, since the length is about to."""
    if facts.batch_ramp is not None:
        facts.batch_ramp.over = _in_unit_of_length(facts.batch_ramp.over, facts)
    if isinstance(facts.batch_size, list):
        for stage in facts.batch_size:
            stage.until = _in_unit_of_length(stage.until, facts)


def _change_batch_size(facts: Run.Params, old: Run, request: Request, fork: int) -> None:
    """Keeps the batch sizes before the branch, and puts the new one in the place of the rest."""
    if facts.batch_size is None:
        problem = "needs the old size too. Give that with --set run.batch_size=..."
        raise ConfigError(problem, "batch_size")
    if facts.steps_per_epoch is not None:
        _count_epochs_in_examples(facts, old)
    if isinstance(facts.batch_size, list):
        stages = facts.batch_size
        starts = old.listed_stage_starts()
    else:
        stages = [BatchStage().Set(size=facts.batch_size)]
        starts = [max([0, *old.batch_changes()])]
    past = [stage for stage, start in zip(stages, starts, strict=True) if start < fork]
    if not past:
        # A ramp cannot stop halfway, so the stages that it has been through are written out.
        past = _stages_before(old, fork, batch_unit(old))
        facts.batch_ramp = None
    if not past:
        facts.batch_size = request.batch_size
        return
    past[-1].until = request.at
    facts.batch_size = [*past, BatchStage().Set(size=request.batch_size)]


def _count_epochs_in_examples(facts: Run.Params, old: Run) -> None:
    """An epoch takes another number of steps with another batch size."""
    if old.batch_changes() or batch_unit(old) != "examples":
        raise ConfigError(
            "would change run.steps_per_epoch. Put run.examples_per_epoch in its place",
            "batch_size",
        )
    examples = old.consumed(old.time_at(units.parse("1 epoch")), "examples")
    facts.Set(steps_per_epoch=None, examples_per_epoch=units.as_number(examples))


def batch_unit(run: Run) -> str:
    """Whether the run's first batch size is written in `examples` or in `tokens`."""
    size = run.params.Get("batch_size")
    return units.parse(size[0].size if isinstance(size, list) else size, units.BATCH_UNITS).unit


def _stages_before(run: Run, fork: int, unit: str) -> list[BatchStage]:
    stages = []
    for end in sorted({*run.batch_changes(), fork} - {0}):
        if end <= fork:
            size = math.ceil(run.batch_size_at(end - 1, unit))
            written = size if unit == "examples" else units.to_text(Amount(Fraction(size), unit))
            stages.append(BatchStage().Set(size=written, until=end))
    return stages
