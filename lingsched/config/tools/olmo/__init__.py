"""A training config of OLMo. Its successor OLMo-core has another format, which is not read."""

import math
import re
from typing import Any, Literal

from lingsched import units
from lingsched.config.tools import facts
from lingsched.config.tools.counts import Size, Whole
from lingsched.config.tools.olmo.schedulers import ROWS, WITHOUT_AN_END, Scheduler
from lingsched.config.tools.source import Source
from lingsched.config.tools.tool import Keys, Tool
from lingsched.config.tools.trapezoid import Trapezoid
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative, Positive, Share
from lingsched.errors import InvalidValueError, brief, suggest, under
from lingsched.hyperparams import checking
from lingsched.plan import Plan
from lingsched.run import Run

_REFERENCE = re.compile(r"\$\{(\w+(\.\w+)*)\}")
_LONGEST_CHAIN = 8
_DURATION = re.compile(r"(?P<number>\d[\d_.]{0,30}([eE][-+]?\d{1,2})?) *(?P<unit>T|ep|)")
_CHECKPOINT_NAME = re.compile(r"(^|/)step(?P<step>\d{1,12})(-unsharded)?/?$")


def _recognises(keys: Keys) -> bool:
    # Composer's configs have all of these but the first: they say `optimizer.lr`.
    return (
        "optimizer.learning_rate" in keys
        and bool(keys & {"scheduler.name", "scheduler.t_warmup"})
        and bool(keys & {"global_train_batch_size", "max_duration"})
    )


def _origin(source: Source, key: str) -> str:
    """The key that holds the value of `key`, which may be a plain reference: `${other.key}`."""
    origin = key
    for _ in range(_LONGEST_CHAIN):
        value = source.peek(origin)
        reference = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
        if reference is None or not source.has(reference[1]):
            break
        source.ignore(origin)
        origin = reference[1]
    return origin


def _find(source: Source, key: str, hint: Any) -> Any:
    return source.find(_origin(source, key), hint)


def _get(source: Source, key: str, hint: Any, default: Any) -> Any:
    return source.get(_origin(source, key), hint, default)


def _read_rate(source: Source, plan: Plan.Params) -> None:
    source.ignore("data", "evaluators", "wandb", "optimizer.*decay_norm_and_bias")
    source.ignore("optimizer.decay_embeddings", "scheduler.grad_clip_warmup_*")
    run = plan.run
    run.batch_size = run.batch_size or _get(source, "global_train_batch_size", Size, 512)
    if not run.tokens_per_example:
        run.tokens_per_example = _get(source, "model.max_sequence_length", Size, 1024)
    name = _get(source, "scheduler.name", str, "cosine_with_warmup")
    if name not in ROWS:
        problem = f"is {brief(name)}, which is no scheduler of OLMo: {suggest(name, ROWS)}"
        raise source.error("scheduler.name", problem)
    in_tokens = _find(source, "scheduler.units", Literal["steps", "tokens"]) == "tokens"
    per_step = _tokens_per_step(source, run, "scheduler.units") if in_tokens else 1
    resumes = _resumes(source)
    if resumes and in_tokens:
        source.assume("the steps before load_path had the same batch size")

    t_max = _find(source, "scheduler.t_max", Size)
    has_end = name not in WITHOUT_AN_END
    duration = _duration(source, run, is_needed=has_end and t_max is None)
    if t_max is not None:
        end = _in_steps(t_max, per_step)
    elif in_tokens:
        end = duration or 0
    else:
        end = math.ceil(duration or 0)
    run.length = run.length or _length(source, duration, resumes=resumes)

    warmup = _get(source, "scheduler.t_warmup", Whole, 100)
    scheduler = Scheduler(name, _cosine(source, name, _in_steps(warmup, per_step), end))
    reset = _step_of_reset(source, resumes=resumes)
    if reset is None:
        plan.schedules["learning_rate"] = scheduler.from_update(0)
    else:
        # OLMo adds `t_warmup` to the step even if the scheduler counts tokens.
        ends = _in_steps(reset, per_step), _in_steps(reset + warmup, per_step)
        plan.schedules["learning_rate"] = scheduler.warmed_up_again(reset, *ends)


def _cosine(source: Source, name: str, warmup: float, end: float) -> Trapezoid:
    peak = _get(source, "optimizer.learning_rate", Positive, 1e-4)
    source.ignore("scheduler.warmup_min_lr", "scheduler.alpha_f")
    start = final = peak
    if warmup and name != "constant":
        start = _get(source, "scheduler.warmup_min_lr", NonNegative, parts.tidy(peak / 10))
        if start >= peak:
            problem = f"must be below optimizer.learning_rate ({peak:g}), got {start:g}"
            raise source.error("scheduler.warmup_min_lr", problem)
    if name not in WITHOUT_AN_END:
        final = parts.tidy(peak * _get(source, "scheduler.alpha_f", Share, 0.1))
    return Trapezoid(start, peak, final, warmup, decay_start=warmup, decay_end=end, shape="cosine")


def _in_steps(amount: int, per_step: float) -> float:
    steps = amount / per_step
    return int(steps) if steps.is_integer() else steps


def _tokens_per_step(source: Source, run: Run.Params, key: str) -> float:
    """For `key`, which counts tokens."""
    with under("run"):
        known = Run.from_params(run)
    if not known.is_steady("tokens", 0):
        problem = "counts tokens, and OLMo has one batch size for a run. Give run.batch_size as one"
        raise source.error(key, problem)
    return known.batch_size_at(0, "tokens")


def _duration(source: Source, run: Run.Params, *, is_needed: bool) -> float | None:
    """`max_duration` in steps, not rounded. None if it is in unknown epochs, and not needed."""
    if run.length:
        with under("run"):
            return float(Run.from_params(run).end or 0)
    written = _get(source, "max_duration", Any, 10_000)
    with under("max_duration"):
        parsed = _DURATION.fullmatch(written.strip()) if isinstance(written, str) else None
        if parsed is None and isinstance(written, str):
            expected = "steps, tokens as in 2e12T, or epochs as in 1ep"
            raise InvalidValueError(expected, written)
        count: int = checking.conform(parsed["number"] if parsed else written, Size)
    unit = parsed["unit"] if parsed else ""
    if unit == "T":
        return _in_steps(count, _tokens_per_step(source, run, "max_duration"))
    if not unit:
        return count
    if not is_needed and not facts.knows_epoch(run):
        return None
    with under("max_duration"):
        facts.epoch_steps(run)  # Only to ask for the length of an epoch.
    # OLMo drops what is left after an epoch's last whole batch.
    batches = math.floor(Run.from_params(run).time_at(units.parse("1 epoch")))
    if not batches:
        raise source.error("max_duration", "counts epochs, and one is less than a batch")
    return count * batches


def _length(source: Source, duration: float | None, *, resumes: bool) -> int | None:
    """`stop_at` ends the run, before or after `max_duration`, and leaves the schedule as it is."""
    stops = [_find(source, "stop_at", Size)]
    if not resumes:
        # After a checkpoint, it counts from a step that the file does not give.
        stops.append(_find(source, "stop_after", Size))
    otherwise = None if duration is None else math.ceil(duration)
    return min((stop for stop in stops if stop), default=otherwise)


def _resumes(source: Source) -> bool:
    """Whether the run goes on from a checkpoint's step, rather than from 0."""
    if not source.has("load_path") or _find(source, "reset_trainer_state", bool):
        return False
    return _find(source, "restore_dataloader", bool) is not False


def _step_of_reset(source: Source, *, resumes: bool) -> int | None:
    """The step from which OLMo warms up again, if it loads weights and drops their optimizer."""
    if not _find(source, "reset_optimizer_state", bool) or not source.has("load_path"):
        return None
    if _find(source, "reset_trainer_state", bool):
        return None
    if not resumes:
        return 0
    named = _CHECKPOINT_NAME.search(_find(source, "load_path", str))
    if named is None:
        raise source.error(
            "reset_optimizer_state",
            "starts a warm-up at the checkpoint's step, which the name in load_path does not show. "
            "Give it as in --set source.load_path=step1000",
        )
    source.assume(f"load_path holds step {named['step']}, as its name says")
    return int(named["step"])


def _read_optimizer(source: Source, plan: Plan.Params) -> dict[str, Any]:
    name = _get(source, "optimizer.name", str, "lionw")
    if name != "adamw":
        raise source.error("optimizer.name", f"is {brief(name)}, which plans lack")
    if _find(source, "optimizer.selective_updates", bool):
        raise source.error("optimizer.selective_updates", "is on, which a plan's AdamW cannot do")
    beta1, beta2 = _get(source, "optimizer.betas", tuple[float, float], (0.9, 0.95))
    return {
        "name": name,
        "beta1": beta1,
        "beta2": beta2,
        "epsilon": _get(source, "optimizer.eps", float, 1e-5),
        "weight_decay": _get(source, "optimizer.weight_decay", float, 0.01),
        "exclude": _undecayed(source),
        "clip_norm": _clip_norm(source),
    }


def _undecayed(source: Source) -> list[str]:
    """OLMo goes by the types of modules. These are their names in its model."""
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
        source.leave_out("Clipping by max_grad_norm_ratio is left out: the plan does not clip.")
        return None
    norm: float | None = _find(source, "max_grad_norm", float)
    warms_up = all(source.has(f"scheduler.grad_clip_warmup_{end}") for end in ("steps", "factor"))
    if norm is not None and warms_up:
        source.leave_out(
            "scheduler.grad_clip_warmup_steps is left out: the plan clips at max_grad_norm "
            "from the first step."
        )
    return norm


OLMO = Tool(
    name="OLMo",
    checked_against="OLMo 59a53e3",
    recognises=_recognises,
    read_rate=_read_rate,
    read_optimizer=_read_optimizer,
)
