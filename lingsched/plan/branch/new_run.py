"""Builds the `run` of a branched plan: a new length, perhaps a new batch size, the same past."""

import math
from fractions import Fraction

from lingsched import units
from lingsched.errors import ConfigError, error_path
from lingsched.plan.branch.request import Request, format_steps, percent_to_length_unit
from lingsched.run import Clock, Run
from lingsched.run.batches import BatchStage
from lingsched.units import Amount


def with_batch_size(old: Run, request: Request, step: int) -> Run:
    """Returns the `old` run with the new batch size from `step` on, and the same total.

    The total is in steps or in data, as `extend_to` is, or else as the run's length is.
    """
    run_params = old.params.Copy()
    _pin_batch_stages(run_params)
    _change_batch_size(run_params, old, request, step)
    in_steps = units.unit_of(request.extend_to or run_params.length) == "steps"
    if old.end is not None and in_steps != (units.unit_of(run_params.length) == "steps"):
        unit = "steps" if in_steps else batch_unit(old)
        run_params.length = units.to_text(Amount(old.consumed(math.ceil(old.end), unit), unit))
    with error_path("batch_size"):
        return Run.from_params(run_params)


def with_new_end(old: Run, request: Request, step: int) -> Run:
    """Returns the `old` run with the length that a cooldown or an extension gives it."""
    run_params = old.params.Copy()
    _pin_batch_stages(run_params)
    unbounded = Run.from_params(run_params.Set(length=None))
    if request.cooldown is not None:
        run_params.length = _length_with_cooldown(unbounded, request.at, request.cooldown)
        return Run.from_params(run_params)
    assert request.extend_to is not None
    with error_path("extend_to"):
        new_total = unbounded.step_at(request.extend_to)
    _check_new_length(old, step, request, new_total)
    return Run.from_params(run_params.Set(length=request.extend_to))


def branch_step(old: Run, request: Request) -> int:
    """Returns the step that `at` names. Raises if the old run does not reach that step."""
    with error_path("at"):
        step = old.step_at(request.at)
    if old.total_steps is not None and step > old.total_steps:
        raise ConfigError(
            f"is step {step:,}, and the run ends at step {old.total_steps:,}. Give the step of "
            "a checkpoint, or the length that the run really had, with --set run.length=...",
            "at",
        )
    if step == old.total_steps and not request.moves_end:
        raise ConfigError("is the end of the run. To train on, extend the run too", "at")
    return step


def _check_new_length(old: Run, step: int, request: Request, new_total: int) -> None:
    name = "extend_to" if request.shorten_to is None else "shorten_to"
    if new_total <= step:
        raise ConfigError(
            f"is step {new_total:,}, which is not after the branch at step {step:,}. "
            "It is the length of the whole run, past included",
            name,
        )
    if old.total_steps is None:
        return
    if name == "extend_to" and new_total < old.total_steps:
        raise ConfigError(
            f"is less than the run's length, {old.params.length}. "
            "To end the run early, ask for a cooldown, or shorten the run",
            name,
        )
    if name == "shorten_to" and new_total > old.total_steps:
        raise ConfigError(f"is more than the run's length, {old.params.length}. Extend it", name)


def _length_with_cooldown(run: Run, at: float | str, cooldown: float | str) -> float | str:
    start, length = units.parse(at), units.parse(cooldown)
    clock = Clock.of(run).after(at)
    with error_path("cooldown"):
        end = clock.after(cooldown)
    if end.step == clock.step:
        raise ConfigError(f"is {cooldown}, which is less than one step. Raise it", "cooldown")
    if start.unit == length.unit:
        return units.to_text(Amount(start.size + length.size, start.unit))
    return format_steps(end.step)


def _pin_batch_stages(run_params: Run.Params) -> None:
    """Converts the percentages at which the batch size changes, before the length changes."""
    if run_params.batch_ramp is not None:
        run_params.batch_ramp.over = percent_to_length_unit(run_params.batch_ramp.over, run_params)
    if isinstance(run_params.batch_size, list):
        for stage in run_params.batch_size:
            stage.until = percent_to_length_unit(stage.until, run_params)


def _change_batch_size(run_params: Run.Params, old: Run, request: Request, step: int) -> None:
    """Keeps the batch sizes before the branch, and replaces the later ones by the new size."""
    if run_params.batch_size is None:
        problem = "needs the old size too. Give that with --set run.batch_size=..."
        raise ConfigError(problem, "batch_size")
    if run_params.steps_per_epoch is not None:
        _count_epochs_in_examples(run_params, old, request)
    if isinstance(run_params.batch_size, list):
        stages = run_params.batch_size
        starts = old.listed_stage_starts()
    else:
        stages = [BatchStage().Set(size=run_params.batch_size)]
        starts = [max([0, *old.batch_changes()])]
    past = [stage for stage, start in zip(stages, starts, strict=True) if start < step]
    if not past:
        # A ramp cannot stop halfway, so its completed stages are listed explicitly.
        past = _stages_before(old, step, batch_unit(old))
        run_params.batch_ramp = None
    if not past:
        run_params.batch_size = request.batch_size
        return
    past[-1].until = request.at
    run_params.batch_size = [*past, BatchStage().Set(size=request.batch_size)]


def _count_epochs_in_examples(run_params: Run.Params, old: Run, request: Request) -> None:
    """Replaces `steps_per_epoch`, which a new batch size invalidates, by `examples_per_epoch`."""
    run_params.steps_per_epoch = None
    counts_examples = batch_unit(old) == "examples" or run_params.tokens_per_example is not None
    amounts = [run_params.length, request.at, request.cooldown, request.extend_to, request.warmup]
    if counts_examples and not old.batch_changes():
        examples = old.consumed(old.time_at(units.parse("1 epoch")), "examples")
        run_params.examples_per_epoch = units.as_number(examples)
    elif any(units.unit_of(amount) == "epochs" for amount in amounts):
        raise ConfigError(
            "would change run.steps_per_epoch. Replace that by run.examples_per_epoch",
            "batch_size",
        )


def batch_unit(run: Run) -> str:
    """Returns the unit of the run's first batch size: `examples` or `tokens`."""
    size = run.params.Get("batch_size")
    return units.parse(size[0].size if isinstance(size, list) else size, units.BATCH_UNITS).unit


def _stages_before(run: Run, step: int, unit: str) -> list[BatchStage]:
    stages = []
    for end in sorted({*run.batch_changes(), step} - {0}):
        if end <= step:
            size = math.ceil(run.batch_size_at(end - 1, unit))
            written = size if unit == "examples" else units.to_text(Amount(Fraction(size), unit))
            stages.append(BatchStage().Set(size=written, until=end))
    return stages
