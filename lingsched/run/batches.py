"""The ways to specify a batch size, and their normalization to one list of stages."""

import math
from typing import NamedTuple

from lingsched import limits, units
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import Params, TypedParams, field, required
from lingsched.run import conversion
from lingsched.units import BATCH_UNITS, Amount, BatchSize, Steps


class BatchStage(TypedParams):
    """An interval of the run with one batch size. A dict of its fields also works.

    Every stage but the last has `until`.

    >>> from lingsched import Run
    >>> run = Run(batch_size=[BatchStage().Set(size=64, until=100), {"size": 256}])
    >>> run.batch_size_at(99), run.batch_size_at(100)
    (64, 256)
    """

    size: BatchSize = required(doc="The batch: a number of examples, or an amount of tokens.")
    until: Steps | None = field(None, gt=0, doc="Where it ends, from the start of the run.")


class BatchRamp(TypedParams):
    """A ramp up to the batch size, in stages of equal length in the unit of `over`.

    A dict of its fields also works. If the batch size has stages, the ramp ends at the first
    stage's size.

    >>> from lingsched import Run
    >>> run = Run(batch_size=30, batch_ramp=BatchRamp().Set(start=10, increment=10, over=4))
    >>> [run.batch_size_at(step) for step in range(6)]
    [10, 10, 20, 20, 30, 30]
    """

    start: BatchSize = required(doc="The first batch size.")
    increment: BatchSize = required(doc="The increase in batch size per stage.")
    over: Steps = required(gt=0, doc="The length of the ramp.")


class StageSpec(NamedTuple):
    """A stage whose end is not yet converted to a step, which depends on the earlier stages.

    Attributes:
        batch: What one update consumes. All the stages of a run use the same unit.
        until: Where the stage ends, in any unit but `%`. None for the last stage.
        until_path: The path of the field that sets `until`.
    """

    batch: Amount
    until: Amount | None
    until_path: str


def parse_stages(
    batch_size: BatchSize | list[BatchStage] | None, ramp: BatchRamp | None, run_params: Params
) -> list[StageSpec]:
    """Returns the stages of the ramp, followed by those of the batch size."""
    if batch_size is None:
        if ramp is not None:
            raise ConfigError("must be set, since batch_ramp ends at it", "batch_size")
        return []
    if isinstance(batch_size, list):
        stages = _parse_stage_list(batch_size, run_params)
    else:
        unit = units.parse(batch_size, BATCH_UNITS).unit
        batch = _parse_batch(batch_size, unit, run_params, "batch_size")
        stages = [StageSpec(batch, until=None, until_path="")]
    if ramp is None:
        return stages
    return _expand_ramp(ramp, stages[0].batch, run_params) + stages


def _parse_stage_list(listed: list[BatchStage], run_params: Params) -> list[StageSpec]:
    if not listed:
        raise ConfigError("must have at least one stage, got none", "batch_size")
    unit = units.parse(listed[0].size, BATCH_UNITS).unit
    stages = []
    for index, stage in enumerate(listed):
        until_path = f"batch_size[{index}].until"
        is_last = index == len(listed) - 1
        if stage.until is None and not is_last:
            raise ConfigError("belongs to every stage but the last. Set it", until_path)
        if stage.until is not None and is_last:
            raise ConfigError("belongs to every stage but the last. Remove it", until_path)
        until = (
            None if stage.until is None else _parse_position(stage.until, run_params, until_path)
        )
        batch = _parse_batch(stage.size, unit, run_params, f"batch_size[{index}].size")
        stages.append(StageSpec(batch, until, until_path))
    return stages


def _expand_ramp(ramp: BatchRamp, target: Amount, run_params: Params) -> list[StageSpec]:
    """Returns the stages whose batch is smaller than `target`."""
    start = _parse_batch(ramp.start, target.unit, run_params, "batch_ramp.start").size
    increment = _parse_batch(ramp.increment, target.unit, run_params, "batch_ramp.increment").size
    over = _parse_position(ramp.over, run_params, "batch_ramp.over")
    if start > target.size:
        problem = f"must be at most the batch size ({target}), got {ramp.start}"
        raise ConfigError(problem, "batch_ramp.start")
    count = math.ceil((target.size - start) / increment)
    if count > limits.PARTS:
        problem = f"makes {count:,} stages, and the limit is {limits.PARTS:,}. Raise it"
        raise ConfigError(problem, "batch_ramp.increment")
    stages = []
    for index in range(count):
        batch = Amount(start + index * increment, target.unit)
        until = Amount(over.size * (index + 1) / count, over.unit)
        stages.append(StageSpec(batch, until, "batch_ramp.over"))
    return stages


def _parse_batch(written: BatchSize, unit: str, run_params: Params, path: str) -> Amount:
    """Returns the batch size in the field `path`, converted to `unit`."""
    amount = units.parse(written, BATCH_UNITS)
    with error_path(path):
        if amount.size.denominator > 1:
            raise InvalidValueError(f"a whole number of {amount.unit}", written)
        return Amount(amount.size * conversion.rate(run_params, amount.unit, unit), unit)


def _parse_position(written: float | str, run_params: Params, path: str) -> Amount:
    """Returns the position in the field `path`, in a unit other than `%`."""
    amount = units.parse(written)
    if amount.unit != "%":
        return amount
    # The number of steps depends on these stages, so this `%` is of `length` in its own unit.
    with error_path(path):
        return conversion.share_of_length(run_params, amount)
