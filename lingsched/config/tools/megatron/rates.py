"""The curves of Megatron-LM's `OptimizerParamScheduler`, as schedules."""

import math
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

from lingsched import schedule, units
from lingsched.config.tools.counts import Size, Whole
from lingsched.config.tools.megatron.timelines import Timeline
from lingsched.config.tools.source import Source
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Params, Share

Style: TypeAlias = Literal["constant", "linear", "cosine", "inverse-square-root", "WSD"]
WsdStyle: TypeAlias = Literal["exponential", "linear", "cosine", "minus_sqrt"]


class Scale(NamedTuple):
    """How to turn what the flags count into what a schedule counts.

    Attributes:
        factor: What to multiply by.
        is_paced: Whether that gives samples. If not, it gives steps.
    """

    factor: Fraction
    is_paced: bool = False

    def place(self, amount: float) -> float:
        """A flag's amount, for a schedule's field."""
        return units.as_number(Fraction(amount) * self.factor)

    def finish(self, curve: Params) -> Params:
        """The schedule over steps, for one whose fields came from `place`."""
        if self.is_paced and curve.cls is not schedule.Constant:
            return schedule.Paced.Params().Set(schedule=curve, unit="examples")
        return curve


class Shape(NamedTuple):
    """All of the rate's curve but its peak and its floor. The places are as `scale` gives them.

    Attributes:
        style: `--lr-decay-style`, or for WSD, that and `--lr-wsd-decay-style`.
        first: The rate that the warm-up starts from.
        warmup: Where the warm-up ends.
        end: Where the decay ends.
        anneal: The length of WSD's decay.
        grain: The size of one sample or token, below which an inverse square root does not go.
        scale: What those places count.
        is_cut: Whether the run may go on after `end`.
        is_late: Whether each update has the rate of the one before it.
    """

    style: str
    scale: Scale
    first: float
    warmup: float
    end: float
    anneal: float = 0
    grain: float = 0
    is_cut: bool = True
    is_late: bool = False


def scale_for(timeline: Timeline, *amounts: float) -> Scale:
    """Steps if the flags count those, or if the `amounts` are whole batches; or else samples."""
    if not timeline.is_steady:
        return Scale(Fraction(timeline.samples or 1), is_paced=True)
    if timeline.batch is None or timeline.samples is None:
        return Scale(Fraction(1))
    if timeline.counted == "samples" and any(amount % timeline.batch for amount in amounts):
        return Scale(Fraction(1), is_paced=True)
    return Scale(Fraction(timeline.samples, timeline.batch))


def read_shape(source: Source, timeline: Timeline) -> Shape:
    """The shape that the flags in iterations or in samples give."""
    counted = timeline.counted
    other = "samples" if counted == "iters" else "iters"
    for key in (f"lr_decay_{other}", f"lr_warmup_{other}"):
        if source.find(key, Whole):
            raise source.error(
                key,
                f"does not go with train_{counted}, so Megatron-LM refuses it. "
                f"Use {key.removesuffix(other)}{counted}, and add --set source.{key}=null",
            )
    style = source.get("lr_decay_style", Style, default="linear")
    end = source.find(f"lr_decay_{counted}", Size) or timeline.length
    warmup_key = f"lr_warmup_{counted}"
    warmup = source.find(warmup_key, Whole) or 0
    fraction = source.find("lr_warmup_fraction", Share)
    if fraction is not None:
        if warmup:
            raise source.error(
                warmup_key,
                "is set as well as lr_warmup_fraction, which Megatron-LM refuses. "
                f"Drop one, as with --set source.{warmup_key}=null",
            )
        warmup_key, warmup = "lr_warmup_fraction", parts.tidy(fraction * end)
    _require_decay(source, warmup_key, warmup, end)

    anneal = 0
    source.ignore("lr_wsd_decay_style", "lr_wsd_decay_iters", "lr_wsd_decay_samples")
    if style == "WSD":
        style += " " + source.get("lr_wsd_decay_style", WsdStyle, default="exponential")
        anneal = source.get(f"lr_wsd_decay_{counted}", Size)
        if end - anneal < warmup:
            raise source.error(
                f"lr_wsd_decay_{counted}",
                f"is {anneal:,}, so the decay begins within the warm-up and the rate jumps down "
                f"after that, which is not converted. Make it at most {math.floor(end - warmup):,}",
            )
    scale = scale_for(timeline, warmup, end, anneal)
    grain = 0.0
    if style == "inverse-square-root" and warmup < 1:
        samples = timeline.samples or source.get("global_batch_size", Size)
        grain = scale.place(1) / samples
    return Shape(
        style=style,
        scale=scale,
        first=source.find("lr_warmup_init", NonNegative) or 0.0,
        warmup=scale.place(warmup),
        end=scale.place(end),
        anneal=scale.place(anneal),
        grain=grain,
        is_cut=end < timeline.length or (counted == "iters" and timeline.samples != timeline.batch),
    )


def read_shape_in_tokens(source: Source, timeline: Timeline) -> Shape:
    """The shape that Megatron-DeepSpeed's `--lr-warmup-tokens` and `--lr-decay-tokens` give."""
    keys = ("lr_warmup_tokens", "lr_decay_tokens")
    for key, other in (keys, keys[::-1]):
        if not source.has(other):
            raise source.error(
                key,
                f"is converted only together with {other}, since the forks of Megatron-DeepSpeed "
                f"differ without it. Give that with --set source.{other}=...",
            )
    if not timeline.is_steady:
        raise source.error(
            "lr_decay_tokens",
            "is not converted while the batch size changes. "
            "For one batch size, add --set source.rampup_batch_size=null",
        )
    # Given both, that fork passes over the flags that count anything else.
    source.ignore("lr_warmup_fraction", "lr_*_iters", "lr_*_samples")
    warmup, end = source.get("lr_warmup_tokens", Whole), source.get("lr_decay_tokens", Size)
    _require_decay(source, "lr_warmup_tokens", warmup, end)
    scale = Scale(Fraction(1, _tokens_per_step(source, timeline)))
    styles = Literal["constant", "linear", "cosine", "inverse-square-root"]
    return Shape(
        style=source.get("lr_decay_style", styles, default="linear"),
        scale=scale,
        first=0.0,
        warmup=scale.place(warmup),
        end=scale.place(end),
        grain=scale.place(1),
        # It steps the scheduler before it adds the batch to its count of tokens.
        is_late=True,
    )


def _tokens_per_step(source: Source, timeline: Timeline) -> int:
    """For a batch size that never changes."""
    batch = timeline.batch or source.get("global_batch_size", Size)
    return int(batch * source.get("seq_length", Size))


def _require_decay(source: Source, key: str, warmup: float, end: float) -> None:
    if warmup >= end:
        raise source.error(
            key,
            f"ends the warm-up at {warmup:,} and the decay ends at {end:,}, "
            "but the warm-up must end first. Shorten it",
        )


def rate(shape: Shape, peak: float, floor: float) -> Params:
    """The schedule with this shape, between these two rates."""
    curve = _curve(shape, peak, floor)
    if shape.is_late and curve.cls is not schedule.Constant:
        curve = parts.chained([1], [parts.constant(0.0 if shape.warmup else peak), curve])
    return shape.scale.finish(curve)


def _curve(shape: Shape, peak: float, floor: float) -> Params:
    first, warmup, end = shape.first, shape.warmup, shape.end
    if shape.style == "constant" or floor == peak:
        return parts.polynomial(first, peak, warmup) if warmup else parts.constant(peak)
    if shape.style == "linear":
        if not warmup:
            return parts.polynomial(peak, floor, end)
        return schedule.Interpolated.Params().Set(points=[(0, first), (warmup, peak), (end, floor)])
    if shape.style == "inverse-square-root":
        return _inverse_sqrt(shape, peak, floor)
    if shape.style == "WSD exponential":
        return _warmed(shape, peak, _halving(end - shape.anneal, end, peak, floor))
    name = shape.style.removeprefix("WSD ").replace("minus_sqrt", "one_minus_sqrt")
    # The two classes below would take a length of less than 1 for a share that lacks its `%`.
    if any(0 < length < 1 for length in (warmup, end, shape.anneal)):
        points = [(end - shape.anneal if shape.anneal else warmup, peak), (end, floor)]
        return _warmed(shape, peak, schedule.Interpolated.Params().Set(points=points, shape=name))
    fields = {"start": first, "peak": peak, "warmup": warmup, "final": floor, "length": end}
    if shape.style == "cosine":
        return schedule.WarmupCosineDecay.Params().Set(**fields)
    return schedule.WarmupStableDecay.Params().Set(**fields, decay=shape.anneal, shape=name)


def _warmed(shape: Shape, peak: float, rest: Params) -> Params:
    """The warm-up, and then `rest`, which is at the peak until then."""
    if not shape.warmup:
        return rest
    # `Piecewise` would round a warm-up that ends between two steps.
    line = parts.polynomial(shape.first, peak, shape.warmup)
    return schedule.CombinedMinimum.Params().Set(schedules=[line, rest])


def _halving(begin: float, end: float, peak: float, floor: float) -> Params:
    """`floor + (peak - floor) * (2 * 0.5^r - 1)`, once the share `r` of the way has passed."""
    drop = peak - floor
    points = [(begin, 2 * drop), (end, drop)]
    halving = schedule.Interpolated.Params().Set(points=points, shape="exponential")
    return schedule.Sum.Params().Set(schedules=[halving, parts.constant(floor - drop)])


def _inverse_sqrt(shape: Shape, peak: float, floor: float) -> Params:
    flat = max(shape.warmup, shape.grain)
    multiplier = peak * math.sqrt(flat)
    decay: Params = schedule.SqrtDecay.Params().Set(warmup_steps=flat, multiplier=multiplier)
    if floor:
        decay = schedule.CombinedMaximum.Params().Set(schedules=[decay, parts.constant(floor)])
    curve = _warmed(shape, peak, decay)
    if not shape.is_cut:
        return curve
    return parts.chained([math.floor(shape.end) + 1], [curve, parts.constant(floor)])
