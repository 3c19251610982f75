"""A job's TOML file of torchtitan, which has since moved its configs to Python."""

from typing import Any, Literal

from lingsched.config.tools import facts
from lingsched.config.tools.counts import Size, Whole, WholeOrAuto
from lingsched.config.tools.source import Source
from lingsched.config.tools.tool import Keys, Tool
from lingsched.config.tools.trapezoid import Shape, Trapezoid
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Share
from lingsched.plan import Plan

_SHAPES: dict[str, Shape] = {"linear": "linear", "sqrt": "one_minus_sqrt", "cosine": "cosine"}


def _recognises(keys: Keys) -> bool:
    names_a_job = bool(keys & {"model.flavor", "job.dump_folder"})
    return names_a_job and bool(keys & {"optimizer.lr", "training.steps", "lr_scheduler"})


def _read_rate(source: Source, plan: Plan.Params) -> None:
    source.ignore("profiling", "*.pipeline_parallel_schedule*", "training.local_batch_size")
    run = plan.run
    run.tokens_per_example = run.tokens_per_example or source.find("training.seq_len", Size)
    batch_size = source.find("training.global_batch_size", WholeOrAuto) or 0
    if not run.batch_size and batch_size > 0:
        run.batch_size = batch_size
    steps = facts.total_steps(run) or source.get("training.steps", Size, default=10_000)
    run.length = run.length or steps

    peak = source.get("optimizer.lr", NonNegative, default=8e-4)
    if source.has("training.warmup_steps"):
        curve = _before_march_2025(source, peak, steps)
    elif source.has("training.batch_size"):
        curve = _before_june_2025(source, peak, steps)
    else:
        curve = _since_june_2025(source, peak, steps)
    plan.schedules["learning_rate"] = curve.params()


def _since_june_2025(source: Source, peak: float, steps: int) -> Trapezoid:
    total = source.find("lr_scheduler.total_steps", Size) or steps
    if total < steps - 1:
        raise source.error(
            "lr_scheduler.total_steps",
            f"is {total:,}, and the run goes on to step {steps:,}. There torchtitan's decay goes "
            f"past its end. Raise it, or add --set run.length={total}",
        )
    floor_key = "min_lr_factor"
    if source.has("lr_scheduler.lr_min"):
        # The formula changed on 11 June, and this key was renamed on 31 July.
        source.assume("torchtitan from 11 June 2025 on (lr_scheduler.lr_min is older too)")
        floor_key = "lr_min"
    warmup = min(source.get("lr_scheduler.warmup_steps", Whole, default=200), total)
    decay = _decay_steps(source, total, warmup)
    final, shape = _floor_and_shape(source, peak, decay, floor_key)
    return Trapezoid(
        # The warm-up counts updates from 1, so it is at the peak one step early.
        start=parts.tidy(peak / max(warmup, 1)),
        peak=peak,
        final=final,
        warmup=max(warmup - 1, 0),
        decay_start=total - decay,
        decay_end=total,
        shape=shape,
    )


def _before_june_2025(source: Source, peak: float, steps: int) -> Trapezoid:
    """Each ramp was one step longer than its key said."""
    source.assume("torchtitan of March to June 2025, since the file has training.batch_size")
    warmup = source.get("lr_scheduler.warmup_steps", Whole, default=200)
    total = max(steps, warmup)
    decay = _decay_steps(source, total, warmup)
    final, shape = _floor_and_shape(source, peak, decay, "lr_min")
    return Trapezoid(
        start=parts.tidy(peak / (warmup + 1)),
        peak=peak,
        final=final,
        warmup=warmup,
        decay_start=total - decay - 1,
        decay_end=total,
        shape=shape,
    )


def _before_march_2025(source: Source, peak: float, steps: int) -> Trapezoid:
    """There was no `lr_scheduler` section, and the decay was always a line to 0."""
    source.assume("torchtitan before March 2025, since the file has training.warmup_steps")
    warmup = source.get("training.warmup_steps", Whole)
    return Trapezoid(
        start=parts.tidy(peak / (warmup + 1)),
        peak=peak,
        final=0.0,
        warmup=warmup,
        decay_start=warmup,
        decay_end=max(steps, warmup + 1),
    )


def _decay_steps(source: Source, total: int, warmup: int) -> int:
    ratio: float | None = source.find("lr_scheduler.decay_ratio", Share)
    if ratio is None:
        return total - warmup
    return min(round(total * ratio), total - warmup)


def _floor_and_shape(source: Source, peak: float, decay: int, key: str) -> tuple[float, Shape]:
    section = source.section("lr_scheduler")
    if not decay:
        section.ignore("decay_type", key)
        return peak, "linear"
    name = section.get("decay_type", Literal["linear", "sqrt", "cosine"], default="linear")
    return parts.tidy(peak * section.get(key, Share, default=0.0)), _SHAPES[name]


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    optimizer = source.section("optimizer")
    section = {
        "name": optimizer.get("name", Literal["Adam", "AdamW"], default="AdamW").lower(),
        "beta1": optimizer.get("beta1", float, default=0.9),
        "beta2": optimizer.get("beta2", float, default=0.95),
        "epsilon": optimizer.get("eps", float, default=1e-8),
        "weight_decay": optimizer.get("weight_decay", float, default=0.1),
    }
    # An update during the backward pass comes before there is a norm to clip by.
    if not optimizer.find("early_step_in_backward", bool):
        section["clip_norm"] = source.get("training.max_norm", float, default=1.0)
    return section


TORCHTITAN = Tool(
    name="torchtitan",
    checked_against="torchtitan 238fa99",
    recognises=_recognises,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
    syntaxes=("toml",),
)
