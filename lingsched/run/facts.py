"""`Run`: exact conversion between a run's steps and the data that they consume."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from lingsched import limits, units
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import TypedParams, checking, field, plain
from lingsched.run import conversion
from lingsched.run.batches import BatchRamp, BatchStage, StageSpec, parse_stages
from lingsched.units import Amount, BatchSize, Examples, StepCount, Steps, Tokens

if TYPE_CHECKING:
    from typing_extensions import Unpack


class RunKwargs(TypedDict, total=False):
    """The keywords of `Run`, for type checkers. `Run.Params` documents and validates them."""

    length: float | str | None
    # mypy infers `list[object]` for a user's list of stages if its dicts differ in type.
    batch_size: float | str | Sequence[object] | None
    batch_ramp: BatchRamp | Mapping[str, object] | None
    tokens_per_example: float | str | None
    examples_per_epoch: float | str | None
    steps_per_epoch: float | str | None


class _Stage(NamedTuple):
    """Updates of one batch `size`, from `step` on. `consumed` is the total before `step`."""

    step: int
    consumed: Fraction
    size: Fraction


class Run:
    """How long a run is, and how much each of its steps consumes.

    A schedule that is built with `Instantiate(run=...)` uses the run to convert amounts such as
    `5 epochs` to steps. Every field is optional. If an amount needs a field that is unset, the
    error names that field.

    >>> stages = [{"size": 512, "until": "1M examples"}, {"size": 2048}]
    >>> run = Run(length="5 epochs", examples_per_epoch="1M", batch_size=stages)
    >>> run.total_steps, run.step_at("1 epoch"), run.batch_size_at(2000)
    (3907, 1954, 2048)

    Args:
        **fields: Any of `length`, `batch_size`, `batch_ramp`, `tokens_per_example`,
            `examples_per_epoch` and `steps_per_epoch`, as `Run.Params` describes them.

    Raises:
        ConfigError: A field is unknown or invalid, contradicts another, or needs one that is unset.

    Attributes:
        params: The fields as they were written.
        total_steps: The number of optimizer updates, or None if `length` is not set.
        end: `total_steps` before it is rounded up: the exact time at which `length` is consumed.
    """

    class Params(TypedParams):
        length: Steps | None = field(None, gt=0, doc="In optimizer updates, or with a unit.")
        batch_size: BatchSize | list[BatchStage] | None = field(
            None, doc="The global batch size of one update: a size, or stages."
        )
        batch_ramp: BatchRamp | None = field(None, doc="A ramp up to the batch size.")
        tokens_per_example: Tokens | None = field(None, doc="The sequence length.")
        examples_per_epoch: Examples | None = field(None, doc="The size of the training set.")
        steps_per_epoch: StepCount | None = field(
            None, doc="Instead of `examples_per_epoch`, if each epoch ends on a whole batch."
        )

    def __init__(self, **fields: "Unpack[RunKwargs]") -> None:
        params = self.Params(**fields)
        checking.check(params)
        # A copy, since the caller may later mutate a `BatchStage` that it passed.
        self._init_from_params(params.Copy())

    @classmethod
    def from_params(cls, params: Params) -> "Run":
        """Returns the run that some `params` describe, such as a plan's `run` section.

        >>> Run.from_params(Run.Params().Set(length="10k")).total_steps
        10000
        """
        return cls(**vars(params))

    def batch_size_at(self, step: int, unit: str = "examples") -> float:
        """Returns the size of the batch that the input pipeline must give to one update.

        >>> Run(batch_size=32, tokens_per_example=128).batch_size_at(0, "tokens")
        4096

        Args:
            step: The update, counted from 0.
            unit: `examples` or `tokens`.

        Returns:
            The size over all devices, as an int if it is a whole number.

        Raises:
            ConfigError: The run lacks `batch_size`, or `tokens_per_example` to convert it with.
        """
        if unit not in units.BATCH_UNITS:
            raise ConfigError(f"must be examples or tokens, got {unit!r}", "unit")
        stage = self._stage_at(int(step), unit)
        return units.as_number(stage.size * conversion.rate(self.params, self._batch_unit, unit))

    def step_at(self, amount: float | str) -> int:
        """Returns the first step at which an amount has been consumed.

        >>> Run(batch_size=300).step_at("1k examples")
        4

        Args:
            amount: A number of steps, or text such as `2%`, `5 epochs` or `375M tokens`.

        Raises:
            ConfigError: The text is not an amount, or the run lacks a field that its unit needs.
        """
        checked = checking.coerce(amount, Steps)
        return math.ceil(self.time_at(units.parse(checked)))

    def consumed(self, step: Fraction | int, unit: str) -> Fraction:
        """Returns the exact amount that the updates before a step consume.

        >>> Run(batch_size=300, examples_per_epoch=1000).consumed(5, "epochs")
        Fraction(3, 2)

        Args:
            step: The step. A fractional step counts part of a batch.
            unit: `steps`, `%`, `epochs`, `examples` or `tokens`.

        Raises:
            ConfigError: The unit is unknown, or the run lacks a field that it needs.
        """
        steps_per_unit = self._steps_per(unit)
        if steps_per_unit is not None:
            return step / steps_per_unit
        stage = self._stage_at(step, unit)
        total = stage.consumed + (step - stage.step) * stage.size
        return total * conversion.rate(self.params, self._batch_unit, unit)

    def time_at(self, amount: Amount) -> Fraction:
        """Returns the exact time at which an amount has been consumed: the inverse of `consumed`.

        >>> Run(batch_size=300).time_at(Amount(Fraction(1000), "examples"))
        Fraction(10, 3)

        Args:
            amount: A `lingsched.units.Amount`. For a number or text, use `step_at`.

        Returns:
            A number of steps, with a fraction for part of a batch.

        Raises:
            ConfigError: The unit is unknown, or the run lacks a field that it needs.
        """
        steps_per_unit = self._steps_per(amount.unit)
        if steps_per_unit is not None:
            return amount.size * steps_per_unit
        self._require_batches(amount.unit)
        target = amount.size * conversion.rate(self.params, amount.unit, self._batch_unit)
        # With `lo=1`, a negative amount falls in the first stage.
        count = bisect_right(self._stages, target, lo=1, key=lambda stage: stage.consumed)
        stage = self._stages[count - 1]
        return stage.step + (target - stage.consumed) / stage.size

    def batch_changes(self) -> list[int]:
        """Returns the steps at which the batch size changes.

        >>> Run(batch_size=30, batch_ramp={"start": 10, "increment": 10, "over": 4}).batch_changes()
        [2, 4]
        """
        return sorted({stage.step for stage in self._stages} - {0})

    def listed_stage_starts(self) -> list[int]:
        """Returns the step at which each entry of `batch_size` begins, or [] if it is not a list.

        >>> stages = [{"size": 10, "until": "500 examples"}, {"size": 40}]
        >>> Run(batch_size=stages).listed_stage_starts()
        [0, 50]
        """
        listed = self.params.batch_size
        if not isinstance(listed, list):
            return []
        # The stages of a ramp come before these.
        return [stage.step for stage in self._stages[-len(listed) :]]

    def is_steady(self, unit: str, step: int) -> bool:
        """Returns whether every update from a step to the end of the run consumes the same amount.

        Args:
            unit: The unit of the amount, as for `consumed`.
            step: The first update to look at.

        Raises:
            ConfigError: The unit is unknown, or the run lacks a field that it needs.
        """
        if self._steps_per(unit) is not None:
            return True
        size = self._stage_at(step, unit).size
        stop = math.inf if self.total_steps is None else self.total_steps
        return all(stage.size == size for stage in self._stages if step < stage.step < stop)

    def __eq__(self, other: object) -> bool:
        """Compares the fields as written, so `1000` does not equal `"1k"`."""
        if not isinstance(other, Run):
            return NotImplemented
        return self.params == other.params

    def __hash__(self) -> int:
        # Params are not hashable, but equal Params give an equal end.
        return hash(self.end)

    def __getstate__(self) -> dict[str, Params]:
        """Stores only the Params, so that no pickle depends on the private attributes."""
        return {"params": self.params}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._init_from_params(state["params"])

    def __repr__(self) -> str:
        fields = plain.to_plain(self.params)
        arguments = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        return f"Run({arguments})"

    def _init_from_params(self, params: Params) -> None:
        """Sets every attribute, from Params whose fields have already been validated."""
        if params.steps_per_epoch is not None and params.examples_per_epoch is not None:
            raise ConfigError(
                "and examples_per_epoch both set the length of an epoch. Remove one",
                "steps_per_epoch",
            )
        if units.unit_of(params.length) == "%":
            with error_path("length"):
                raise InvalidValueError("in steps, epochs, examples or tokens", params.length)
        self.params = params
        self.end: Fraction | None = None
        self.total_steps: int | None = None
        self._build_stages(parse_stages(params.batch_size, params.batch_ramp, params))
        if params.length is not None:
            with error_path("length"):
                self.end = self.time_at(units.parse(params.length))
                if not 0 < self.end < limits.LAST_STEP:
                    expected = f"from 1 to {limits.LAST_STEP:.1e} steps"
                    raise InvalidValueError(expected, params.length)
            self.total_steps = math.ceil(self.end)

    def _build_stages(self, specs: list[StageSpec]) -> None:
        """Starts each stage at the first step at or after the end of the previous stage."""
        self._batch_unit = specs[0].batch.unit if specs else "examples"
        self._stages: list[_Stage] = []
        previous_end = Fraction(0)
        previous_path = ""
        for stage in specs:
            # `consumed` and `time_at` see only the stages so far, which is all that they need.
            step = math.ceil(previous_end)
            consumed = self.consumed(step, self._batch_unit) if self._stages else Fraction(0)
            self._stages.append(_Stage(step, consumed, stage.batch.size))
            if stage.until is None:
                break
            with error_path(stage.until_path):
                end = self.time_at(stage.until)
            if end <= previous_end:
                earlier = f"{previous_path} (step {step:,})" if previous_path else "0"
                problem = f"must be after {earlier}, got {stage.until} (step {math.ceil(end):,})"
                raise ConfigError(problem, stage.until_path)
            previous_end = end
            previous_path = stage.until_path

    def _steps_per(self, unit: str) -> Fraction | None:
        """Returns the steps in one `unit`, or None if that depends on the batch size."""
        if unit not in units.UNITS:
            raise ConfigError(f"must be one of {', '.join(units.UNITS)}, got {unit!r}", "unit")
        if unit == "steps":
            return Fraction(1)
        if unit == "%":
            if self.total_steps is None:
                raise conversion.missing_field_error("length", "%")
            return Fraction(self.total_steps, 100)
        if unit == "epochs" and self.params.steps_per_epoch is not None:
            return units.parse(self.params.steps_per_epoch).size
        return None

    def _require_batches(self, unit: str) -> None:
        # The epoch size is checked first, since `steps_per_epoch` needs no batch size.
        if unit == "epochs" and self.params.examples_per_epoch is None:
            raise conversion.missing_field_error("examples_per_epoch", unit)
        if not self._stages:
            raise conversion.missing_field_error("batch_size", unit)

    def _stage_at(self, step: Fraction | int, unit: str) -> _Stage:
        """Returns the stage of `step`, for a caller that counts in `unit`."""
        self._require_batches(unit)
        # With `lo=1`, a negative step falls in the first stage.
        count = bisect_right(self._stages, step, lo=1, key=lambda stage: stage.step)
        return self._stages[count - 1]
