"""Converts Megatron-LM's `OptimizerParamScheduler` to schedules."""

import math
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

from lingsched import schedule, units
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.megatron_lm.run_length import RunLength
from lingsched.converters import parts
from lingsched.converters.tables import (
    NonNegative,
    NonNegativeInt,
    Params,
    PositiveInt,
    UnitInterval,
)
from lingsched.converters.warmup import Warmup, WarmupDecay

Style: TypeAlias = Literal["constant", "linear", "cosine", "inverse-square-root", "WSD"]
WsdStyle: TypeAlias = Literal["exponential", "linear", "cosine", "minus_sqrt"]


class UnitScale(NamedTuple):
    """Converts from the unit of the flags to the unit of a schedule's fields.

    Attributes:
        factor: The conversion factor.
        is_in_samples: Whether the schedule counts samples, instead of steps.
    """

    factor: Fraction
    is_in_samples: bool = False

    def convert(self, amount: float) -> float:
        """Returns a flag's value in the schedule's unit."""
        return units.as_number(Fraction(amount) * self.factor)

    def wrap(self, curve: Params) -> Params:
        """Returns a schedule over steps, given one whose fields came from `convert`."""
        if self.is_in_samples and curve.cls is not schedule.Constant:
            return schedule.Paced.Params().Set(schedule=curve, unit="examples")
        return curve


class ScheduleSpec(NamedTuple):
    """A learning rate schedule without its peak and floor. Its lengths come from `scale.convert`.

    Attributes:
        style: `--lr-decay-style`. For WSD, a space and `--lr-wsd-decay-style` follow.
        scale: The unit of the lengths.
        warmup_init: The rate that the warm-up starts from.
        warmup: Where the warm-up ends.
        end: Where the decay ends.
        wsd_decay: The length of WSD's decay.
        min_increment: One sample or token. The inverse square root clamps its argument to this.
        outlasts_decay: Whether the run may continue after `end`.
        is_delayed: Whether each update gets the rate of the update before it.
    """

    style: str
    scale: UnitScale
    warmup_init: float
    warmup: float
    end: float
    wsd_decay: float = 0
    min_increment: float = 0
    outlasts_decay: bool = True
    is_delayed: bool = False


def choose_scale(length: RunLength, *amounts: float) -> UnitScale:
    """Counts steps if the flags do, or if all `amounts` are whole batches. Otherwise samples."""
    if not length.has_constant_batch:
        return UnitScale(Fraction(length.samples_per_unit or 1), is_in_samples=True)
    if length.batch_size is None or length.samples_per_unit is None:
        return UnitScale(Fraction(1))
    if length.unit == "samples" and any(amount % length.batch_size for amount in amounts):
        return UnitScale(Fraction(1), is_in_samples=True)
    return UnitScale(Fraction(length.samples_per_unit, length.batch_size))


def read_spec(source: Source, length: RunLength) -> ScheduleSpec:
    """Reads the schedule's flags, which count iterations or samples."""
    unit = length.unit
    other = "samples" if unit == "iters" else "iters"
    for key in (f"lr_decay_{other}", f"lr_warmup_{other}"):
        if source.find(key, NonNegativeInt):
            raise source.ask(
                key,
                f"does not go with train_{unit}, so Megatron-LM refuses it. "
                f"Use {key.removesuffix(other)}{unit} instead",
                "null",
            )
    style = source.get("lr_decay_style", Style, default="linear")
    end = source.find(f"lr_decay_{unit}", PositiveInt) or length.total
    warmup_key = f"lr_warmup_{unit}"
    warmup = source.find(warmup_key, NonNegativeInt) or 0
    fraction = source.find("lr_warmup_fraction", UnitInterval)
    if fraction is not None:
        if warmup:
            problem = "is set as well as lr_warmup_fraction, which Megatron-LM refuses. Drop one"
            raise source.ask(warmup_key, problem, "null")
        warmup_key, warmup = "lr_warmup_fraction", parts.round_float(fraction * end)
    _require_warmup_ends_first(source, warmup_key, warmup, end)

    wsd_decay = 0
    source.ignore("lr_wsd_decay_style", "lr_wsd_decay_iters", "lr_wsd_decay_samples")
    if style == "WSD":
        style += " " + source.get("lr_wsd_decay_style", WsdStyle, default="exponential")
        wsd_decay = source.get(f"lr_wsd_decay_{unit}", PositiveInt)
        if end - wsd_decay < warmup:
            raise source.error(
                f"lr_wsd_decay_{unit}",
                f"is {wsd_decay:,}, so the decay begins within the warm-up and the rate jumps down "
                f"after that, which is not converted. Make it at most {math.floor(end - warmup):,}",
            )
    scale = choose_scale(length, warmup, end, wsd_decay)
    min_increment = 0.0
    if style == "inverse-square-root" and warmup < 1:
        samples = length.samples_per_unit or source.get("global_batch_size", PositiveInt)
        min_increment = scale.convert(1) / samples
    iters_differ_from_steps = unit == "iters" and length.samples_per_unit != length.batch_size
    return ScheduleSpec(
        style=style,
        scale=scale,
        warmup_init=source.find("lr_warmup_init", NonNegative) or 0.0,
        warmup=scale.convert(warmup),
        end=scale.convert(end),
        wsd_decay=scale.convert(wsd_decay),
        min_increment=min_increment,
        outlasts_decay=end < length.total or iters_differ_from_steps,
    )


def read_spec_in_tokens(source: Source, length: RunLength) -> ScheduleSpec:
    """Reads Megatron-DeepSpeed's `--lr-warmup-tokens` and `--lr-decay-tokens`."""
    keys = ("lr_warmup_tokens", "lr_decay_tokens")
    for key, other in (keys, keys[::-1]):
        if not source.has(other):
            problem = (
                f"is needed beside {key}, since the forks of Megatron-DeepSpeed differ without it"
            )
            raise source.missing(other, problem)
    if not length.has_constant_batch:
        raise source.error("lr_decay_tokens", "is not read while the batch size changes")
    # Given both, the fork ignores the flags in any other unit.
    source.ignore("lr_warmup_fraction", "lr_*_iters", "lr_*_samples")
    warmup = source.get("lr_warmup_tokens", NonNegativeInt)
    end = source.get("lr_decay_tokens", PositiveInt)
    _require_warmup_ends_first(source, "lr_warmup_tokens", warmup, end)
    batch_size = length.batch_size or source.get("global_batch_size", PositiveInt)
    scale = UnitScale(Fraction(1, batch_size * source.get("seq_length", PositiveInt)))
    styles = Literal["constant", "linear", "cosine", "inverse-square-root"]
    return ScheduleSpec(
        style=source.get("lr_decay_style", styles, default="linear"),
        scale=scale,
        warmup_init=0.0,
        warmup=scale.convert(warmup),
        end=scale.convert(end),
        min_increment=scale.convert(1),
        # The fork steps the scheduler before it adds the batch to its token count.
        is_delayed=True,
    )


def _require_warmup_ends_first(source: Source, key: str, warmup: float, end: float) -> None:
    if warmup >= end:
        raise source.error(
            key,
            f"ends the warm-up at {warmup:,} and the decay ends at {end:,}, "
            "but the warm-up must end first. Shorten it",
        )


def build(spec: ScheduleSpec, peak: float, floor: float) -> Params:
    """Returns the schedule that `spec` describes, between `peak` and `floor`."""
    curve = _curve(spec, peak, floor)
    if spec.is_delayed and curve.cls is not schedule.Constant:
        curve = parts.piecewise([1], [parts.constant(0.0 if spec.warmup else peak), curve])
    return spec.scale.wrap(curve)


def _curve(spec: ScheduleSpec, peak: float, floor: float) -> Params:
    warmup = Warmup(spec.warmup_init, peak, spec.warmup)
    if spec.style == "constant" or floor == peak:
        return warmup.params()
    if spec.style == "inverse-square-root":
        return _inverse_sqrt(spec, warmup, floor)
    decay_start = spec.end - spec.wsd_decay if spec.wsd_decay else spec.warmup
    shape: Any = spec.style.removeprefix("WSD ").replace("minus_sqrt", "one_minus_sqrt")
    if shape == "exponential":
        return warmup.splice([_exponential_decay(decay_start, spec.end, peak, floor)])
    return WarmupDecay(warmup, floor, decay_start, spec.end, shape).params()


def _exponential_decay(begin: float, end: float, peak: float, floor: float) -> Params:
    """Returns `floor + (peak - floor) * (2 * 0.5^r - 1)`, where `r` is the elapsed fraction."""
    drop = peak - floor
    points = [(begin, 2 * drop), (end, drop)]
    halving = schedule.Interpolated.Params().Set(points=points, shape="exponential")
    return schedule.Sum.Params().Set(schedules=[halving, parts.constant(floor - drop)])


def _inverse_sqrt(spec: ScheduleSpec, warmup: Warmup, floor: float) -> Params:
    decay_start = max(spec.warmup, spec.min_increment)
    multiplier = warmup.peak * math.sqrt(decay_start)
    decay: Params = schedule.SqrtDecay.Params().Set(warmup_steps=decay_start, multiplier=multiplier)
    if floor:
        decay = schedule.CombinedMaximum.Params().Set(schedules=[decay, parts.constant(floor)])
    curve = warmup.splice([decay])
    if not spec.outlasts_decay:
        return curve
    return parts.piecewise([math.floor(spec.end) + 1], [curve, parts.constant(floor)])
