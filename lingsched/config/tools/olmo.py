"""A training config of OLMo. Its successor OLMo-core has another format, which is not read."""

import math
import re
from dataclasses import replace
from typing import Any, Literal

from lingsched import schedule, units
from lingsched.config.tools.common import run_facts
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.common.tool import Keys, Tool
from lingsched.converters import parts
from lingsched.converters.tables import (
    NonNegative,
    NonNegativeInt,
    Params,
    Positive,
    PositiveInt,
    UnitInterval,
)
from lingsched.converters.warmup import Warmup, WarmupDecay
from lingsched.errors import UNKNOWN, InvalidValueError, brief, error_path, suggest
from lingsched.hyperparams import checking
from lingsched.plan import Plan
from lingsched.run import Run

_REFERENCE = re.compile(r"\$\{(\w+(\.\w+)*)\}")
_MAX_REFERENCE_DEPTH = 8
_DURATION = re.compile(r"(?P<number>\d[\d_.]{0,30}([eE][-+]?\d{1,2})?) *(?P<unit>T|ep|)")
_CHECKPOINT_NAME = re.compile(r"(^|/)step(?P<step>\d{1,12})(-unsharded)?/?$")

_SCHEDULERS = (
    *("cosine_with_warmup", "linear_with_warmup", "inverse_sqrt_with_warmup", "max_scheduler"),
    *("constant", "cosine_linear_envelope", "constant_with_warmup"),
)
# These take neither `t_max` nor `alpha_f`.
_OPEN_ENDED = ("inverse_sqrt_with_warmup", "constant", "constant_with_warmup")


def _recognizes(keys: Keys) -> bool:
    # Composer's configs have all of these but the first: they have `optimizer.lr`.
    return (
        "optimizer.learning_rate" in keys
        and bool(keys & {"scheduler.name", "scheduler.t_warmup"})
        and bool(keys & {"global_train_batch_size", "max_duration"})
    )


def _resolve_key(source: Source, key: str) -> str:
    """Follows plain references such as `${other.key}`, and returns the key with the value."""
    resolved = key
    for _ in range(_MAX_REFERENCE_DEPTH):
        value = source.peek(resolved)
        reference = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
        if reference is None or not source.has(reference[1]):
            break
        source.ignore(resolved)
        resolved = reference[1]
    return resolved


def _find(source: Source, key: str, hint: Any) -> Any:
    return source.find(_resolve_key(source, key), hint)


def _get(source: Source, key: str, hint: Any, default: Any) -> Any:
    return source.get(_resolve_key(source, key), hint, default)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    source.ignore("data", "evaluators", "wandb", "optimizer.*decay_norm_and_bias")
    source.ignore("optimizer.decay_embeddings", "scheduler.grad_clip_warmup_*")
    run = plan.run
    run.batch_size = run.batch_size or _get(source, "global_train_batch_size", PositiveInt, 512)
    if not run.tokens_per_example:
        run.tokens_per_example = _get(source, "model.max_sequence_length", PositiveInt, 1024)
    name = _get(source, "scheduler.name", str, "cosine_with_warmup")
    if name not in _SCHEDULERS:
        problem = (
            f"is {brief(name)}, which is not a scheduler of OLMo: {suggest(name, _SCHEDULERS)}"
        )
        raise source.error("scheduler.name", problem)
    in_tokens = _find(source, "scheduler.units", Literal["steps", "tokens"]) == "tokens"
    per_step = _tokens_per_step(source, run, "scheduler.units") if in_tokens else 1
    resumes = _resumes(source)
    if resumes and in_tokens:
        source.assume("the steps before load_path had the same batch size")

    t_max = _find(source, "scheduler.t_max", PositiveInt)
    has_end = name not in _OPEN_ENDED
    duration = _duration(source, run, is_needed=has_end and t_max is None)
    if t_max is not None:
        end = _to_steps(t_max, per_step)
    elif in_tokens:
        end = duration or 0
    else:
        end = math.ceil(duration or 0)
    run.length = run.length or _run_length(source, duration, resumes=resumes)

    warmup = _get(source, "scheduler.t_warmup", NonNegativeInt, 100)
    cosine = _read_cosine(source, name, _to_steps(warmup, per_step), end)
    reset = _optimizer_reset_step(source, resumes=resumes)
    if reset is None:
        plan.schedules["learning_rate"] = _schedule_from(name, cosine, update=0)
    else:
        # OLMo adds `t_warmup` to the step even if the scheduler counts tokens.
        ends = _to_steps(reset, per_step), _to_steps(reset + warmup, per_step)
        plan.schedules["learning_rate"] = _schedule_with_reset(name, cosine, reset, *ends)


def _read_cosine(source: Source, name: str, warmup: float, end: float) -> WarmupDecay:
    """Returns any scheduler's settings, as the curve that `cosine_with_warmup` makes of them."""
    peak = _get(source, "optimizer.learning_rate", Positive, 1e-4)
    source.ignore("scheduler.warmup_min_lr", "scheduler.alpha_f")
    start = final = peak
    if warmup and name != "constant":
        start = _get(source, "scheduler.warmup_min_lr", NonNegative, parts.round_float(peak / 10))
        if start >= peak:
            problem = f"must be below optimizer.learning_rate ({peak:g}), got {start:g}"
            raise source.error("scheduler.warmup_min_lr", problem)
    if name not in _OPEN_ENDED:
        final = parts.round_float(peak * _get(source, "scheduler.alpha_f", UnitInterval, 0.1))
    return WarmupDecay(Warmup(start, peak, warmup), final, warmup, end, "cosine")


def _schedule_from(name: str, cosine: WarmupDecay, update: float) -> Params:
    """Returns the scheduler `name`, with `update` as its step 0."""
    # OLMo increments `global_step` before it sets the rate.
    global_step = update + 1
    shifted = cosine.from_step(global_step)
    match name:
        case "constant":
            return parts.constant(cosine.warmup.peak)
        case "constant_with_warmup":
            return shifted.warmup.params()
        case "cosine_with_warmup":
            return shifted.params()
        case "linear_with_warmup":
            return replace(shifted, shape="linear").params()
        case "inverse_sqrt_with_warmup":
            return _inverse_sqrt(cosine, global_step)
        case "max_scheduler":
            both = [shifted.params(), _inverse_sqrt(cosine, global_step)]
            return schedule.CombinedMaximum.Params().Set(schedules=both)
    return _cosine_linear_envelope(shifted)


def _inverse_sqrt(cosine: WarmupDecay, global_step: float) -> Params:
    warmup = cosine.warmup
    if not warmup.steps:
        return parts.constant(0.0)  # The rate is proportional to `sqrt(warmup.steps)`.
    remaining_warmup = cosine.from_step(global_step).warmup
    decay = schedule.SqrtDecay.Params().Set(
        warmup_steps=max(warmup.steps, 1),
        multiplier=warmup.peak * math.sqrt(warmup.steps),
        offset=-global_step - remaining_warmup.end,
    )
    return remaining_warmup.then(decay)


def _cosine_linear_envelope(cosine: WarmupDecay) -> Params:
    """Returns a cosine whose height above the floor is also multiplied by a linear decay."""
    decay = replace(cosine.from_step(cosine.warmup.end), final=0.0)
    height = parts.round_float(cosine.warmup.peak - cosine.final)
    wave = replace(decay, warmup=Warmup(height, height, 0))
    envelope = replace(decay, warmup=Warmup(1.0, 1.0, 0), shape="linear")
    product = schedule.Product.Params().Set(schedules=[wave.params(), envelope.params()])
    total = schedule.Sum.Params().Set(schedules=[product, parts.constant(cosine.final)])
    return cosine.warmup.then(total)


def _schedule_with_reset(
    name: str, cosine: WarmupDecay, update: int, begin: float, end: float
) -> Params:
    """Returns the schedule of a run that warms up again after its optimizer is reset.

    Args:
        name: The scheduler's name.
        cosine: Its settings.
        update: The first update after the reset.
        begin: The `global_step` at which the new warm-up is at 0.
        end: The `global_step` at which it meets the scheduler's own curve.
    """
    original = _schedule_from(name, cosine, 0)
    steps = end - update - 1
    if steps <= 0:
        return original
    target = _schedule_from(name, cosine, end - 1).Instantiate()(0)
    warmup = Warmup(target * (update + 1 - begin) / (end - begin), target, steps)
    rest = _schedule_from(name, cosine, update + warmup.end)
    if not update:
        return warmup.then(rest)
    return parts.piecewise([update, update + warmup.end], [original, warmup.params(), rest])


def _to_steps(amount: int, per_step: float) -> float:
    steps = amount / per_step
    return int(steps) if steps.is_integer() else steps


def _tokens_per_step(source: Source, run: Run.Params, key: str) -> float:
    """Returns the batch size in tokens. An error names `key`, which counts tokens."""
    known = run_facts.build(run)
    if not known.is_steady("tokens", 0):
        problem = "counts tokens, and OLMo has one batch size for a run. Give run.batch_size as one"
        raise source.error(key, problem)
    return known.batch_size_at(0, "tokens")


def _duration(source: Source, run: Run.Params, *, is_needed: bool) -> float | None:
    """Returns `max_duration` in fractional steps, or None for unneeded epochs of unknown length."""
    if run.length:
        return float(run_facts.build(run).end or 0)
    value = _get(source, "max_duration", Any, 10_000)
    with error_path("max_duration"):
        parsed = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
        if parsed is None and isinstance(value, str):
            expected = "steps, tokens as in 2e12T, or epochs as in 1ep"
            raise InvalidValueError(expected, value)
        count: int = checking.coerce(parsed["number"] if parsed else value, PositiveInt)
    unit = parsed["unit"] if parsed else ""
    if unit == "T":
        return _to_steps(count, _tokens_per_step(source, run, "max_duration"))
    if not unit:
        return count
    if not is_needed and not run_facts.has_epoch_length(run):
        return None
    with error_path("max_duration"):
        run_facts.steps_per_epoch(run)  # Raises if the length of an epoch is unknown.
    # OLMo drops an epoch's last partial batch.
    batches = math.floor(run_facts.build(run).time_at(units.parse("1 epoch")))
    if not batches:
        raise source.error("max_duration", "counts epochs, and one is less than a batch")
    return count * batches


def _run_length(source: Source, duration: float | None, *, resumes: bool) -> int | None:
    """Returns the run's length. `stop_at` overrides `max_duration`, but not for the schedule."""
    stops = [_find(source, "stop_at", PositiveInt)]
    if not resumes:
        # On resume, `stop_after` counts from the checkpoint's step, which the file does not give.
        stops.append(_find(source, "stop_after", PositiveInt))
    default = None if duration is None else math.ceil(duration)
    return min((stop for stop in stops if stop), default=default)


def _resumes(source: Source) -> bool:
    """Whether the run continues from a checkpoint's step, rather than from 0."""
    if not source.has("load_path") or _find(source, "reset_trainer_state", bool):
        return False
    return _find(source, "restore_dataloader", bool) is not False


def _optimizer_reset_step(source: Source, *, resumes: bool) -> int | None:
    """Returns the step at which OLMo resets the optimizer and warms up again, or None."""
    if not _find(source, "reset_optimizer_state", bool) or not source.has("load_path"):
        return None
    if _find(source, "reset_trainer_state", bool):
        return None
    if not resumes:
        return 0
    match = _CHECKPOINT_NAME.search(_find(source, "load_path", str))
    if match is None:
        raise source.ask(
            "reset_optimizer_state",
            "starts a warm-up at the checkpoint's step, which the name in load_path does not show. "
            "A name such as step1000 would",
            UNKNOWN,
            of="load_path",
        )
    source.assume(f"load_path holds step {match['step']}, as its name says")
    return int(match["step"])


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    name = _get(source, "optimizer.name", str, "lionw")
    if name != "adamw":
        raise source.error("optimizer.name", f"is {brief(name)}, which is not converted")
    if _find(source, "optimizer.selective_updates", bool):
        raise source.error("optimizer.selective_updates", "is on, which a plan's AdamW cannot do")
    beta1, beta2 = _get(source, "optimizer.betas", tuple[float, float], (0.9, 0.95))
    return {
        "name": name,
        "beta1": beta1,
        "beta2": beta2,
        "epsilon": _get(source, "optimizer.eps", float, 1e-5),
        "weight_decay": _get(source, "optimizer.weight_decay", float, 0.01),
        "exclude": _no_decay_patterns(source),
        "clip_norm": _clip_norm(source),
    }


def _no_decay_patterns(source: Source) -> list[str]:
    """Returns name patterns for the module types that OLMo excludes from weight decay."""
    norms = _find(source, "optimizer.decay_norm_and_bias", bool)
    embeddings = _find(source, "optimizer.decay_embeddings", bool)
    neither = _find(source, "optimizer.no_decay_norm_and_bias", bool)
    if neither is not None:
        norms = embeddings = not neither
    patterns = []
    if not norms:
        patterns.append("bias$|_norm|ln_f")
    if not embeddings:
        patterns.append("wte|wpe")
    return patterns


def _clip_norm(source: Source) -> float | None:
    if _find(source, "max_grad_norm_ratio", float) is not None:
        source.leave_out("max_grad_norm_ratio", "clips by the average norm")
        return None
    norm: float | None = _find(source, "max_grad_norm", float)
    warms_up = all(source.has(f"scheduler.grad_clip_warmup_{end}") for end in ("steps", "factor"))
    if norm is not None and warms_up:
        source.leave_out("scheduler.grad_clip_warmup_steps", "changes the clipping in mid-run")
    return norm


TOOL = Tool(
    name="OLMo",
    checked_against="OLMo 59a53e3",
    recognizes=_recognizes,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
