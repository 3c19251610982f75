"""A config of nanotron."""

from dataclasses import replace
from typing import Any, Literal

from lingsched.config.tools import facts
from lingsched.config.tools.counts import Size, Whole
from lingsched.config.tools.source import Source
from lingsched.config.tools.tool import Keys, Tool
from lingsched.config.tools.trapezoid import Shape, Trapezoid
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Params, Positive
from lingsched.plan import Plan
from lingsched.run import Run

_SHAPES: dict[str, Shape] = {"linear": "linear", "cosine": "cosine", "1-sqrt": "one_minus_sqrt"}
_BATCH_FACTORS = (
    "tokens.micro_batch_size",
    "tokens.batch_accumulation_per_replica",
    "parallelism.dp",
)


def _recognises(keys: Keys) -> bool:
    signs = {"tokens.train_steps", "optimizer.optimizer_factory", "optimizer.zero_stage"}
    return "optimizer.learning_rate_scheduler" in keys and bool(keys & signs)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    source.ignore("data_stages", "lighteval", "checkpoints.load_lr_scheduler")
    run = plan.run
    _read_batch(source, run)
    steps = facts.total_steps(run) or source.get("tokens.train_steps", Size)
    run.length = run.length or steps
    scheduler = source.section("optimizer.learning_rate_scheduler")
    plan.schedules["learning_rate"] = _schedule(scheduler, steps)

    resumes = source.has("checkpoints.resume_checkpoint_path")
    if resumes and source.find("checkpoints.load_lr_scheduler", bool) is not False:
        source.assume("any checkpoint that it resumes from had the same learning_rate")
    if source.find("model.init_method.use_mup", bool):
        source.leave_out(
            "model.init_method.use_mup scales the peak rate of each weight by the weight's shape. "
            "The plan has the rate before that."
        )


def _read_batch(source: Source, run: Run.Params) -> None:
    run.tokens_per_example = run.tokens_per_example or source.find("tokens.sequence_length", Size)
    if not run.batch_size and all(source.has(key) for key in _BATCH_FACTORS):
        size, accumulated, replicas = (source.get(key, Size) for key in _BATCH_FACTORS)
        run.batch_size = size * accumulated * replicas


def _schedule(scheduler: Source, steps: int) -> Params:
    peak = scheduler.get("learning_rate", Positive)
    warmup = scheduler.get("lr_warmup_steps", Whole, default=0)
    climbs = scheduler.get("lr_warmup_style", Literal["linear", "constant"]) == "linear"
    style = scheduler.get("lr_decay_style", Literal["linear", "cosine", "1-sqrt"], default="linear")
    final = scheduler.get("min_decay_lr", NonNegative, default=peak)
    written_start = scheduler.find("lr_decay_starting_step", Whole)
    decay_start = warmup if written_start is None else written_start
    # nanotron takes off both, so such a decay ends one warm-up's length before the run does.
    decay = scheduler.get("lr_decay_steps", Whole, default=steps - warmup - (written_start or 0))
    if not warmup and not decay:
        raise scheduler.error(
            "lr_decay_steps",
            "is 0, as lr_warmup_steps is, and nanotron then trains at the square of learning_rate. "
            "For a constant rate, make it positive and leave out min_decay_lr",
        )

    curve = Trapezoid(
        start=0.0 if climbs else peak,
        peak=peak,
        final=final,
        warmup=warmup if climbs else 0,
        decay_start=decay_start,
        decay_end=decay_start + decay,
        shape=_SHAPES[style],
    )
    # The step `warmup` itself is still in the warm-up. That shows if it is step 0, whose rate is
    # then 0, or if the decay has already left the peak there.
    starts_idle = climbs and not warmup
    overlaps = final != peak and (decay_start < warmup or (decay_start == warmup and decay <= 0))
    if not starts_idle and not overlaps:
        return curve.params()
    head = parts.constant(0.0) if starts_idle else replace(curve, final=peak).params()
    return parts.chained([warmup + 1], [head, curve.from_step(warmup + 1).params()])


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    optimizer = source.section("optimizer")
    if optimizer.has("optimizer_factory"):
        factory = optimizer.section("optimizer_factory")
        # Without a name, nanotron tells the two apart by their keys.
        unnamed = "adamW" if factory.has("adam_eps") else "sgd"
        name = factory.get("name", Literal["adamW", "sgd"], default=unnamed)
    else:
        # Older releases had only AdamW, with its keys directly in the section.
        factory, name = optimizer, "adamW"
    section = {"name": name.lower(), "weight_decay": optimizer.get("weight_decay", float)}
    if name == "adamW":
        section["beta1"] = factory.get("adam_beta1", float)
        section["beta2"] = factory.get("adam_beta2", float)
        section["epsilon"] = factory.get("adam_eps", float)
    patterns = optimizer.find("weight_decay_exclude_named_params", list[str]) or []
    # nanotron matches at the start of a name, and a plan searches all of it.
    section["exclude"] = [f"^(?:{pattern})" for pattern in patterns]
    section["clip_norm"] = optimizer.find("clip_grad", float)
    section["accumulate"] = source.find("tokens.batch_accumulation_per_replica", Size) or 1
    return section


NANOTRON = Tool(
    name="nanotron",
    checked_against="nanotron 2411b02",
    recognises=_recognises,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
