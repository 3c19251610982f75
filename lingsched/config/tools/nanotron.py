"""A config of nanotron."""

from typing import Any, Literal

from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, NonNegativeInt, Params, Positive, PositiveInt
from lingsched.converters.warmup import DecayShape, Warmup, WarmupDecay
from lingsched.plan import Plan
from lingsched.run import Run

_SHAPES: dict[str, DecayShape] = {
    "linear": "linear",
    "cosine": "cosine",
    "1-sqrt": "one_minus_sqrt",
}
_BATCH_FACTORS = (
    "tokens.micro_batch_size",
    "tokens.batch_accumulation_per_replica",
    "parallelism.dp",
)


def _recognizes(keys: Keys) -> bool:
    evidence = {"tokens.train_steps", "optimizer.optimizer_factory", "optimizer.zero_stage"}
    return "optimizer.learning_rate_scheduler" in keys and bool(keys & evidence)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    source.ignore("data_stages", "lighteval", "checkpoints.load_lr_scheduler")
    run = plan.run
    _read_batch(source, run)
    steps = run_facts.total_steps(run) or source.get("tokens.train_steps", PositiveInt)
    run.length = run.length or steps
    scheduler = source.section("optimizer.learning_rate_scheduler")
    plan.schedules["learning_rate"] = _schedule(scheduler, steps)

    resumes = source.has("checkpoints.resume_checkpoint_path")
    if resumes and source.find("checkpoints.load_lr_scheduler", bool) is not False:
        source.assume("any checkpoint that it resumes from had the same learning_rate")
    if source.find("model.init_method.use_mup", bool):
        source.leave_out("model.init_method.use_mup", "scales each weight's rate by its shape")


def _read_batch(source: Source, run: Run.Params) -> None:
    run.tokens_per_example = run.tokens_per_example or source.find(
        "tokens.sequence_length", PositiveInt
    )
    if not run.batch_size and all(source.has(key) for key in _BATCH_FACTORS):
        size, accumulated, replicas = (source.get(key, PositiveInt) for key in _BATCH_FACTORS)
        run.batch_size = size * accumulated * replicas


def _schedule(scheduler: Source, steps: int) -> Params:
    peak = scheduler.get("learning_rate", Positive)
    warmup = scheduler.get("lr_warmup_steps", NonNegativeInt, default=0)
    is_linear_warmup = scheduler.get("lr_warmup_style", Literal["linear", "constant"]) == "linear"
    style = scheduler.get("lr_decay_style", Literal["linear", "cosine", "1-sqrt"], default="linear")
    final = scheduler.get("min_decay_lr", NonNegative, default=peak)
    given_start = scheduler.find("lr_decay_starting_step", NonNegativeInt)
    decay_start = warmup if given_start is None else given_start
    # nanotron subtracts both, so a decay with a starting step ends one warm-up before the run does.
    decay = scheduler.get(
        "lr_decay_steps", NonNegativeInt, default=steps - warmup - (given_start or 0)
    )
    if not warmup and not decay:
        raise scheduler.error(
            "lr_decay_steps",
            "is 0, as lr_warmup_steps is, and nanotron then trains at the square of learning_rate. "
            "For a constant rate, make it positive and leave out min_decay_lr",
        )

    ramp = Warmup(0.0, peak, warmup if is_linear_warmup else 0)
    curve = WarmupDecay(ramp, final, decay_start, decay_start + decay, _SHAPES[style])
    # In nanotron, step `warmup` still belongs to the warm-up. That matters if it is step 0, whose
    # rate is then 0, or if the decay has already begun there.
    starts_at_zero = is_linear_warmup and not warmup
    overlaps = final != peak and (decay_start < warmup or (decay_start == warmup and decay <= 0))
    if not starts_at_zero and not overlaps:
        return curve.params()
    head = parts.constant(0.0) if starts_at_zero else ramp.params()
    return parts.piecewise([warmup + 1], [head, curve.from_step(warmup + 1).params()])


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    optimizer = source.section("optimizer")
    if optimizer.has("optimizer_factory"):
        factory = optimizer.section("optimizer_factory")
        # Without a name, nanotron infers the optimizer from its keys.
        inferred = "adamW" if factory.has("adam_eps") else "sgd"
        name = factory.get("name", Literal["adamW", "sgd"], default=inferred)
    else:
        # Older releases had only AdamW, with its keys directly in the section.
        factory, name = optimizer, "adamW"
    section = {"name": name.lower(), "weight_decay": optimizer.get("weight_decay", float)}
    if name == "adamW":
        section["beta1"] = factory.get("adam_beta1", float)
        section["beta2"] = factory.get("adam_beta2", float)
        section["epsilon"] = factory.get("adam_eps", float)
    patterns = optimizer.find("weight_decay_exclude_named_params", list[str]) or []
    # nanotron uses `re.match`, while a plan uses `re.search`.
    section["exclude"] = [f"^(?:{pattern})" for pattern in patterns]
    section["clip_norm"] = optimizer.find("clip_grad", float)
    section["accumulate"] = source.find("tokens.batch_accumulation_per_replica", PositiveInt) or 1
    return section


TOOL = Tool(
    name="nanotron",
    checked_against="nanotron 2411b02",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
