"""The ways to write a batch size, and the one list of stages that they all come down to."""

import math
from typing import NamedTuple

from lingsched import limits, units
from lingsched.errors import ConfigError, InvalidValueError, under
from lingsched.hyperparams import Params, TypedParams, field, required
from lingsched.run import conversion
from lingsched.units import BATCH_UNITS, Amount, BatchSize, Steps


class BatchStage(TypedParams):
    """A stretch of the run with one batch size. A dict of its fields does as well.

    Every stage but the last has `until`.

    >>> from lingsched import Run
    >>> run = Run(batch_size=[BatchStage().Set(size=64, until=100), {"size": 256}])
    >>> run.batch_size_at(99), run.batch_size_at(100)
    (64, 256)
    """

    size: BatchSize = required(doc="The batch: a number of examples, or an amount of tokens.")
    until: Steps | None = field(None, gt=0, doc="Where it ends, from the start of the run.")


class BatchRamp(TypedParams):
    """A climb to the batch size, in stages that are equally long in the unit of `over`.

    A dict of its fields does as well. If the batch size has stages, the climb is to the first.

    >>> from lingsched import Run
    >>> run = Run(batch_size=30, batch_ramp=BatchRamp().Set(start=10, increment=10, over=4))
    >>> [run.batch_size_at(step) for step in range(6)]
    [10, 10, 20, 20, 30, 30]
    """

    start: BatchSize = required(doc="The first batch size.")
    increment: BatchSize = required(doc="What each stage adds to it.")
    over: Steps = required(gt=0, doc="The length of the climb.")


class WrittenStage(NamedTuple):
    """A stage whose end is not yet a step, since that depends on the stages before it.

    Attributes:
        batch: What one update consumes. All the stages of a run have it in the same unit.
        until: Where the stage ends, in any unit but `%`. None for the last stage.
        until_path: The field that says where it ends.
    """

    batch: Amount
    until: Amount | None
    until_path: str


def read_stages(
    batch_size: BatchSize | list[BatchStage] | None, ramp: BatchRamp | None, facts: Params
) -> list[WrittenStage]:
    """The stages of the ramp, and then those of the batch size. `facts` is the `Run.Params`."""
    if batch_size is None:
        if ramp is not None:
            raise ConfigError("must be set, since batch_ramp climbs to it", "batch_size")
        return []
    if isinstance(batch_size, list):
        stages = _listed_stages(batch_size, facts)
    else:
        unit = units.parse(batch_size, BATCH_UNITS).unit
        batch = _batch(batch_size, unit, facts, "batch_size")
        stages = [WrittenStage(batch, until=None, until_path="")]
    if ramp is None:
        return stages
    return _ramp_stages(ramp, stages[0].batch, facts) + stages


def _listed_stages(listed: list[BatchStage], facts: Params) -> list[WrittenStage]:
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
        until = None if stage.until is None else _place(stage.until, facts, until_path)
        batch = _batch(stage.size, unit, facts, f"batch_size[{index}].size")
        stages.append(WrittenStage(batch, until, until_path))
    return stages


def _ramp_stages(ramp: BatchRamp, top: Amount, facts: Params) -> list[WrittenStage]:
    """The stages whose batch is smaller than `top`."""
    start = _batch(ramp.start, top.unit, facts, "batch_ramp.start").size
    increment = _batch(ramp.increment, top.unit, facts, "batch_ramp.increment").size
    over = _place(ramp.over, facts, "batch_ramp.over")
    if start > top.size:
        problem = f"must be at most the batch size ({top}), got {ramp.start}"
        raise ConfigError(problem, "batch_ramp.start")
    count = math.ceil((top.size - start) / increment)
    if count > limits.PARTS:
        problem = f"makes {count:,} stages, and the limit is {limits.PARTS:,}. Raise it"
        raise ConfigError(problem, "batch_ramp.increment")
    stages = []
    for index in range(count):
        batch = Amount(start + index * increment, top.unit)
        until = Amount(over.size * (index + 1) / count, over.unit)
        stages.append(WrittenStage(batch, until, "batch_ramp.over"))
    return stages


def _batch(written: BatchSize, unit: str, facts: Params, path: str) -> Amount:
    """The batch size in the field `path`, converted to `unit`."""
    amount = units.parse(written, BATCH_UNITS)
    with under(path):
        if amount.size.denominator > 1:
            raise InvalidValueError(f"a whole number of {amount.unit}", written)
        return Amount(amount.size * conversion.rate(facts, amount.unit, unit), unit)


def _place(written: float | str, facts: Params, path: str) -> Amount:
    """The place in the field `path`, in a unit other than `%`."""
    amount = units.parse(written)
    if amount.unit != "%":
        return amount
    # The number of steps depends on these very stages, so this `%` is of `length` in its own unit.
    with under(path):
        return conversion.share_of_length(facts, amount)
