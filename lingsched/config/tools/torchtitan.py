"""A torchtitan job's TOML file. Releases up to 0.2.2 read these, and later ones use Python."""

from typing import Any, Literal

from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.questions import Question
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.converters import parts
from lingsched.converters.tables import (
    IntOrAuto,
    NonNegative,
    NonNegativeInt,
    PositiveInt,
    UnitInterval,
)
from lingsched.converters.warmup import DecayShape, Warmup, WarmupDecay
from lingsched.plan import Plan

_SHAPES: dict[str, DecayShape] = {"linear": "linear", "sqrt": "one_minus_sqrt", "cosine": "cosine"}


def _recognizes(keys: Keys) -> bool:
    is_job_file = bool(keys & {"model.flavor", "job.dump_folder"})
    return is_job_file and bool(keys & {"optimizer.lr", "training.steps", "lr_scheduler"})


def _read_rate(source: Source, plan: Plan.Params) -> None:
    source.ignore("profiling", "*.pipeline_parallel_schedule*", "training.local_batch_size")
    run = plan.run
    run.tokens_per_example = run.tokens_per_example or source.find("training.seq_len", PositiveInt)
    batch_size = source.find("training.global_batch_size", IntOrAuto) or 0
    if not run.batch_size and batch_size > 0:
        run.batch_size = batch_size
    steps = run_facts.total_steps(run) or source.get("training.steps", PositiveInt, default=10_000)
    run.length = run.length or steps

    peak = source.get("optimizer.lr", NonNegative, default=8e-4)
    if source.has("training.warmup_steps"):
        curve = _schedule_before_march_2025(source, peak, steps)
    elif source.has("training.batch_size"):
        curve = _schedule_before_june_2025(source, peak, steps)
    else:
        curve = _schedule_since_june_2025(source, peak, steps)
    plan.schedules["learning_rate"] = curve.params()


def _schedule_since_june_2025(source: Source, peak: float, steps: int) -> WarmupDecay:
    total = source.find("lr_scheduler.total_steps", PositiveInt) or steps
    if total < steps - 1:
        raise Question(
            f"is {total:,}, and the run goes on to step {steps:,}. There torchtitan's decay goes "
            f"past its end, so the plan must stop earlier",
            "lr_scheduler.total_steps",
            {"run.length": str(total)},
        )
    floor_key = "min_lr_factor"
    if source.has("lr_scheduler.lr_min"):
        # The formula changed on 11 June, and this key was renamed on 31 July.
        source.assume("torchtitan from 11 June 2025 on (lr_scheduler.lr_min is older too)")
        floor_key = "lr_min"
    warmup = min(source.get("lr_scheduler.warmup_steps", NonNegativeInt, default=200), total)
    decay = _decay_steps(source, total, warmup)
    final, shape = _floor_and_shape(source, peak, decay, floor_key)
    # The warm-up counts updates from 1, so it reaches the peak one step early.
    ramp = Warmup(parts.round_float(peak / max(warmup, 1)), peak, max(warmup - 1, 0))
    return WarmupDecay(ramp, final, decay_start=total - decay, decay_end=total, shape=shape)


def _schedule_before_june_2025(source: Source, peak: float, steps: int) -> WarmupDecay:
    """In these releases, each ramp was one step longer than its key said."""
    source.assume("torchtitan of March to June 2025, since the file has training.batch_size")
    warmup = source.get("lr_scheduler.warmup_steps", NonNegativeInt, default=200)
    total = max(steps, warmup)
    decay = _decay_steps(source, total, warmup)
    final, shape = _floor_and_shape(source, peak, decay, "lr_min")
    ramp = Warmup(parts.round_float(peak / (warmup + 1)), peak, warmup)
    return WarmupDecay(ramp, final, decay_start=total - decay - 1, decay_end=total, shape=shape)


def _schedule_before_march_2025(source: Source, peak: float, steps: int) -> WarmupDecay:
    """These releases had no `lr_scheduler` section, and always decayed linearly to 0."""
    source.assume("torchtitan before March 2025, since the file has training.warmup_steps")
    warmup = source.get("training.warmup_steps", NonNegativeInt)
    ramp = Warmup(parts.round_float(peak / (warmup + 1)), peak, warmup)
    return WarmupDecay(ramp, 0.0, decay_start=warmup, decay_end=max(steps, warmup + 1))


def _decay_steps(source: Source, total: int, warmup: int) -> int:
    ratio: float | None = source.find("lr_scheduler.decay_ratio", UnitInterval)
    if ratio is None:
        return total - warmup
    return min(round(total * ratio), total - warmup)


def _floor_and_shape(source: Source, peak: float, decay: int, key: str) -> tuple[float, DecayShape]:
    section = source.section("lr_scheduler")
    if not decay:
        section.ignore("decay_type", key)
        return peak, "linear"
    name = section.get("decay_type", Literal["linear", "sqrt", "cosine"], default="linear")
    return parts.round_float(peak * section.get(key, UnitInterval, default=0.0)), _SHAPES[name]


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    optimizer = source.section("optimizer")
    section = {
        "name": optimizer.get("name", Literal["Adam", "AdamW"], default="AdamW").lower(),
        "beta1": optimizer.get("beta1", float, default=0.9),
        "beta2": optimizer.get("beta2", float, default=0.95),
        "epsilon": optimizer.get("eps", float, default=1e-8),
        "weight_decay": optimizer.get("weight_decay", float, default=0.1),
    }
    # An update during the backward pass happens before the gradient norm is known.
    if not optimizer.find("early_step_in_backward", bool):
        section["clip_norm"] = source.get("training.max_norm", float, default=1.0)
    return section


TOOL = Tool(
    name="torchtitan",
    checked_against="torchtitan 238fa99",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
    syntaxes=("toml",),
)
