"""The `deepspeed` section of the Trainer's arguments, which overrides the other arguments."""

from collections.abc import Callable, Mapping
from typing import Any

from lingsched.config.tools import deepspeed
from lingsched.config.tools.common.source import Source
from lingsched.config.tools.deepspeed import LR_KEY, TOTAL_STEPS_KEY
from lingsched.converters.tables import NonNegative, Params
from lingsched.errors import brief
from lingsched.hyperparams import checking

AutoProviders = Mapping[str, Callable[[], Any]]
"""For each path in the section, a function that computes its `"auto"` value.

A function is called only if its value is needed, so that no unused default is reported and no
unused key is asked for.
"""

# Keys of the section, and the Trainer argument that each must equal.
_MUST_MATCH = {
    LR_KEY: "learning_rate",
    "scheduler.params.warmup_max_lr": "learning_rate",
    "scheduler.params.warmup_num_steps": "warmup_steps",
    TOTAL_STEPS_KEY: "max_steps",
}


def find(source: Source, presets: tuple[str, ...] = ()) -> Source | None:
    """Returns DeepSpeed's config, or None if there is none.

    Args:
        source: The Trainer's arguments.
        presets: The names of bundled configs, which have neither a scheduler nor an optimizer.
    """
    value = source.peek("deepspeed")
    if isinstance(value, dict):
        return source.section("deepspeed")
    if not value or value in presets:
        source.find("deepspeed", Any)
        return None
    name = source.find("deepspeed", str)
    if not name.lstrip().startswith("{"):
        raise source.missing(
            "deepspeed",
            f"names {brief(name)}, which was not found, and a scheduler or optimizer in it would "
            "win. Give its path, or null if it has neither",
        )
    if '"scheduler"' in name or '"optimizer"' in name:
        raise source.error("deepspeed", "is JSON inside a string. Write it without the quotes")
    return None


def read_schedule(
    source: Source, config: Source, providers: AutoProviders, total: int | None
) -> Params | None:
    """Returns the schedule of DeepSpeed's scheduler, or None if `config` has none."""
    auto = _resolve_auto(config, providers, "scheduler.") | {TOTAL_STEPS_KEY: total}
    # Without `warmup_max_lr`, the scheduler takes its peak from the optimizer.
    if config.has("scheduler.type") and not config.has("scheduler.params.warmup_max_lr"):
        auto[LR_KEY] = providers[LR_KEY]()
    _refuse_conflicts(source, config)
    return deepspeed.read_schedule(config, auto)


def optimizer_lr(config: Source | None) -> float | None:
    """Returns the `lr` of DeepSpeed's optimizer, or None if the Trainer supplies it."""
    if config is None or config.peek(LR_KEY) == "auto":
        return None
    lr: float | None = config.find(LR_KEY, NonNegative)
    if lr is None and config.has("optimizer.type"):
        raise config.missing(
            LR_KEY, "is not set, so the Trainer's rate does not reach the optimizer"
        )
    return lr


def read_optimizer(
    config: Source, providers: AutoProviders, schedules: dict[str, Params]
) -> dict[str, Any] | None:
    """Returns DeepSpeed's optimizer as a plan's section, or None if `config` has none."""
    auto = _resolve_auto(config, providers, "") if config.has("optimizer.type") else {}
    return deepspeed.read_optimizer(config, auto, schedules)


def clip_norm(config: Source | None, trainer_clip_norm: Callable[[], float]) -> float:
    """Returns the max gradient norm. With DeepSpeed, the Trainer does not clip by itself."""
    if config is None or config.peek("gradient_clipping") == "auto":
        return trainer_clip_norm()
    return float(config.get("gradient_clipping", NonNegative, 1.0))


def _resolve_auto(config: Source, providers: AutoProviders, prefix: str) -> dict[str, Any]:
    paths = [path for path in providers if path.startswith(prefix) and config.peek(path) == "auto"]
    return {path: providers[path]() for path in paths}


def _refuse_conflicts(source: Source, config: Source) -> None:
    for path, key in _MUST_MATCH.items():
        actual, expected = _as_number(config.peek(path)), _as_number(source.peek(key))
        # Skip a fraction of the run, and `max_steps: -1`: neither is a number of steps.
        if actual is None or expected is None or (key != "learning_rate" and expected < 1):
            continue
        if actual != expected:
            problem = f"differs from {key}, so the Trainer will not start. auto takes the Trainer's"
            raise config.ask(path, problem, "auto")


def _as_number(value: Any) -> float | None:
    if isinstance(value, str):
        return checking.parse_number(value)
    return value if isinstance(value, int | float) else None
