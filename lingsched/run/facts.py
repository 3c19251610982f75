"""The facts of a run, and exact conversion between its steps and the data that they consume."""

import math
from bisect import bisect_right
from fractions import Fraction
from typing import Any, NamedTuple

from lingsched import limits, units
from lingsched.errors import ConfigError, InvalidValueError, under
from lingsched.hyperparams import TypedParams, checking, field, required
from lingsched.units import Amount, BatchSize, Examples, StepCount, Steps, Tokens

_DATA = ("examples", "tokens")


class BatchStage(TypedParams):
    """A stretch of the run with one batch size."""

    size: BatchSize = required(doc="The batch: a number of examples, or an amount of tokens.")
    until: Steps | None = field(None, gt=0, doc="Where it ends, from the start of the run.")


class BatchRamp(TypedParams):
    """A climb to the batch size, in stages that are equally long in the unit of `over`."""

    start: BatchSize = required(doc="The first batch size.")
    increment: BatchSize = required(doc="What each stage adds to it.")
    over: Steps = required(gt=0, doc="The length of the climb.")


class _Stage(NamedTuple):
    step: int
    consumed: Fraction
    size: Fraction


class Run:
    """How long a run is, and how much each of its steps consumes. Every fact is optional.

    >>> stages = [{"size": 512, "until": "1M examples"}, {"size": 2048}]
    >>> run = Run(length="5 epochs", examples_per_epoch="1M", batch_size=stages)
    >>> run.total_steps, run.step_at("1 epoch"), run.batch_size_at(2000)
    (3907, 1954, 2048)

    Attributes:
        params: The facts as they were written.
        total_steps: The number of optimizer updates, or None if `length` is not set.
        end: The exact time, in steps, at which `length` has been consumed.
    """

    class Params(TypedParams):
        length: Steps | None = field(None, gt=0, doc="In optimizer updates, or with a unit.")
        batch_size: BatchSize | list[BatchStage] | None = field(
            None, doc="What one update consumes over all devices: a size, or stages."
        )
        batch_ramp: BatchRamp | None = field(None, doc="A climb to the batch size.")
        tokens_per_example: Tokens | None = field(None, doc="The length of a sequence.")
        examples_per_epoch: Examples | None = field(None, doc="The size of the training set.")
        steps_per_epoch: StepCount | None = field(
            None, doc="In place of `examples_per_epoch`, if each epoch ends on a whole batch."
        )

    def __init__(self, **fields: Any) -> None:
        self.params = p = self.Params().Set(**fields)
        checking.check(p)
        if p.steps_per_epoch and p.examples_per_epoch:
            raise ConfigError(
                "and examples_per_epoch both say how long an epoch is. Remove one",
                "steps_per_epoch",
            )
        self._stages: list[_Stage] = []
        self._unit = "examples"
        self.end: Fraction | None = None
        self.total_steps: int | None = None
        with under("length"):
            if p.length is not None and units.parse(p.length).unit == "%":
                raise InvalidValueError("in steps, epochs, examples or tokens", p.length)
        self._lay_out_batches()
        if p.length is not None:
            with under("length"):
                self.end = self.time_at(units.parse(p.length))
                if not 0 < self.end < limits.LAST_STEP:
                    raise InvalidValueError(f"from 1 to {limits.LAST_STEP:.1e} steps", p.length)
            self.total_steps = math.ceil(self.end)

    def batch_size_at(self, step: int, unit: str = "examples") -> float:
        """The batch of the update at `step`, in examples or tokens. It is an int if it is whole."""
        if unit not in _DATA:
            raise ConfigError(f"must be examples or tokens, got {unit!r}", "unit")
        size = self._stage_at(int(step), unit).size * self._rate(self._unit, unit)
        return int(size) if size.denominator == 1 else float(size)

    def step_at(self, amount: float | str) -> int:
        """The first step at which `amount` has been consumed."""
        return math.ceil(self.time_at(units.parse(checking.conform(amount, Steps))))

    def consumed(self, step: Fraction | int, unit: str) -> Fraction:
        """How much the updates before `step` consume, in one of `units.UNITS`."""
        if steps_in_one := self._steps_in(unit):
            return step / steps_in_one
        stage = self._stage_at(step, unit)
        return (stage.consumed + (step - stage.step) * stage.size) * self._rate(self._unit, unit)

    def time_at(self, amount: Amount) -> Fraction:
        """The inverse of `consumed`: a step, with a fraction for part of a batch."""
        if steps_in_one := self._steps_in(amount.unit):
            return amount.size * steps_in_one
        self._require_batches(amount.unit)
        wanted = amount.size * self._rate(amount.unit, self._unit)
        stage = self._stages[bisect_right(self._stages, wanted, 1, key=lambda s: s.consumed) - 1]
        return stage.step + (wanted - stage.consumed) / stage.size

    def is_steady(self, unit: str, step: int) -> bool:
        """Whether every update of the run from `step` on consumes as much of `unit`."""
        if self._steps_in(unit):
            return True
        size, stop = self._stage_at(step, unit).size, self.total_steps or math.inf
        return all(stage.size == size for stage in self._stages if step < stage.step < stop)

    def __eq__(self, other: object) -> bool:
        """Whether the facts are the same as written, so `1000` is not `"1k"`."""
        if not isinstance(other, Run):
            return NotImplemented
        return self.params == other.params

    def __hash__(self) -> int:
        # Params have no hash, but equal facts give an equal end.
        return hash(self.end)

    def __repr__(self) -> str:
        fields = checking.to_plain(self.params).items()
        return f"Run({', '.join(f'{name}={value!r}' for name, value in fields)})"

    def _steps_in(self, unit: str) -> Fraction | None:
        """The steps in one `unit`, or None if that depends on the batch size."""
        if unit not in units.UNITS:
            raise ConfigError(f"must be one of {', '.join(units.UNITS)}, got {unit!r}", "unit")
        if unit == "%":
            return Fraction(self.total_steps or self._fact("length", unit), 100)
        if unit == "epochs" and self.params.steps_per_epoch:
            return self._fact("steps_per_epoch", unit)
        return Fraction(1) if unit == "steps" else None

    def _rate(self, unit: str, wanted: str) -> Fraction:
        """How much of `wanted` one `unit` of data is."""

        def examples_in(one: str) -> Fraction:
            if one == "tokens":
                return 1 / self._fact("tokens_per_example", f"{unit} as {wanted}")
            return self._fact("examples_per_epoch", one) if one == "epochs" else Fraction(1)

        return Fraction(1) if unit == wanted else examples_in(unit) / examples_in(wanted)

    def _fact(self, name: str, needed_by: str) -> Fraction:
        if (value := getattr(self.params, name)) is None:
            raise missing(name, needed_by)
        return units.parse(value).size

    def _require_batches(self, unit: str) -> None:
        if unit == "epochs":
            self._fact("examples_per_epoch", unit)
        if not self._stages:
            raise missing("batch_size", unit)

    def _stage_at(self, step: Fraction | int, unit: str) -> _Stage:
        self._require_batches(unit)
        return self._stages[bisect_right(self._stages, step, 1, key=lambda s: s.step) - 1]

    def _lay_out_batches(self) -> None:
        """A stage begins at the first step at which the one before it has run out."""
        reached, previous = Fraction(0), ""
        for size, until, path in self._written_stages():
            step = max(math.ceil(reached), self._stages[-1].step) if self._stages else 0
            consumed = self.consumed(step, self._unit) if self._stages else Fraction(0)
            self._stages.append(_Stage(step, consumed, size))
            if until is not None:
                with under(path):
                    end = self.time_at(until)
                if end <= reached:
                    earlier = f"{previous} (step {math.ceil(reached):,})" if previous else "0"
                    problem = f"must be after {earlier}, got {until} (step {math.ceil(end):,})"
                    raise ConfigError(problem, path)
                reached, previous = end, path

    def _written_stages(self) -> list[tuple[Fraction, Amount | None, str]]:
        """Each stage's size, its end, and the field that says where that is."""
        written, ramp = self.params.batch_size, self.params.batch_ramp
        if written is None and ramp is not None:
            raise ConfigError("must be set, since batch_ramp climbs to it", "batch_size")
        if written is None:
            return []
        is_list = isinstance(written, list)
        stages = written if isinstance(written, list) else [BatchStage().Set(size=written)]
        if not stages:
            raise ConfigError("must have at least one stage, got none", "batch_size")
        self._unit = units.parse(stages[0].size, _DATA).unit
        result = []
        for index, stage in enumerate(stages):
            path = f"batch_size[{index}].until"
            if (stage.until is None) != (stage is stages[-1]):
                fix = "Set it" if stage.until is None else "Remove it"
                raise ConfigError(f"belongs to every stage but the last. {fix}", path)
            until = None if stage.until is None else self._place(stage.until, path)
            size_path = f"batch_size[{index}].size" if is_list else "batch_size"
            result.append((self._size(stage.size, size_path), until, path))
        return (self._ramp_stages(ramp, result[0][0]) if ramp else []) + result

    def _ramp_stages(
        self, ramp: BatchRamp, top: Fraction
    ) -> list[tuple[Fraction, Amount | None, str]]:
        start = self._size(ramp.start, "batch_ramp.start")
        increment = self._size(ramp.increment, "batch_ramp.increment")
        over = self._place(ramp.over, "batch_ramp.over")
        if start > top:
            problem = f"must be at most the batch size ({Amount(top, self._unit)})"
            raise ConfigError(f"{problem}, got {ramp.start}", "batch_ramp.start")
        count = math.ceil((top - start) / increment)
        if count > limits.PARTS:
            problem = f"makes {count:,} stages, and the limit is {limits.PARTS:,}. Raise it"
            raise ConfigError(problem, "batch_ramp.increment")
        ends = (Amount(over.size * (i + 1) / count, over.unit) for i in range(count))
        return [(start + i * increment, end, "batch_ramp.over") for i, end in enumerate(ends)]

    def _size(self, written: float | str, path: str) -> Fraction:
        size, unit = units.parse(written, _DATA)
        with under(path):
            if size.denominator > 1:
                raise InvalidValueError(f"a whole number of {unit}", written)
            return size * self._rate(unit, self._unit)

    def _place(self, written: float | str, path: str) -> Amount:
        """The steps are not known yet, so `%` is of `length` in its own unit."""
        amount = units.parse(written)
        if amount.unit != "%":
            return amount
        with under(path):
            whole = self._fact("length", "%")
        return Amount(whole * amount.size / 100, units.parse(self.params.length or 0).unit)


def missing(fact: str, needed_by: str) -> ConfigError:
    """The error for a unit whose fact the run lacks."""
    other = " (or run.steps_per_epoch)" if fact == "examples_per_epoch" else ""
    return ConfigError(
        f"counting {needed_by} needs run.{fact}{other}, which is not set. Set it in the config, "
        f"with --set run.{fact}=..., or with Instantiate(run=lingsched.Run({fact}=...))"
    )
