"""The `deepspeed` section of the Trainer's arguments, which wins over the rest of them."""

from collections.abc import Callable, Mapping
from typing import Any

from lingsched.config.tools import deepspeed
from lingsched.config.tools.deepspeed import LR, TOTAL
from lingsched.config.tools.source import Source
from lingsched.converters.tables import NonNegative, Params
from lingsched.errors import brief
from lingsched.hyperparams import checking

Fillers = Mapping[str, Callable[[], Any]]
"""By path in the section, what gives the value of `"auto"`. It is called only if that is needed,
so that no default is reported, and no fact asked for, in vain."""

# For a key of the section, the argument that the Trainer requires it to agree with.
_TWINS = {
    LR: "learning_rate",
    "scheduler.params.warmup_max_lr": "learning_rate",
    "scheduler.params.warmup_num_steps": "warmup_steps",
    TOTAL: "max_steps",
}


def section(source: Source, built_in: tuple[str, ...] = ()) -> Source | None:
    """DeepSpeed's config, or None if there is none or it cannot be seen.

    Args:
        source: The Trainer's arguments.
        built_in: Names that stand for a config with neither a scheduler nor an optimizer.
    """
    written = source.peek("deepspeed")
    if isinstance(written, dict):
        return source.section("deepspeed")
    if not written or written in built_in:
        source.find("deepspeed", Any)
        return None
    name = source.find("deepspeed", str)
    if not name.lstrip().startswith("{"):
        source.leave_out(
            f"DeepSpeed's config {brief(name)} is left out, since the file was not found. A "
            "scheduler or optimizer in it would win. Name it with --set source.deepspeed=PATH"
        )
    elif '"scheduler"' in name or '"optimizer"' in name:
        raise source.error("deepspeed", "is JSON inside a string. Write it without the quotes")
    return None


def rate(source: Source, config: Source, fillers: Fillers, total: int | None) -> Params | None:
    """The rate of DeepSpeed's scheduler, or None if its `config` has none."""
    auto = _filled(config, fillers, "scheduler.") | {TOTAL: total}
    if config.has("scheduler.type") and _takes_the_optimizers_rate(config):
        auto[LR] = fillers[LR]()
    _warn_of_conflicts(source, config)
    return deepspeed.rate(config, auto)


def fixed_rate(config: Source | None) -> float | None:
    """The rate of DeepSpeed's optimizer, unless it leaves that to the Trainer."""
    if config is None or config.peek(LR) == "auto":
        return None
    lr: float | None = config.find(LR, NonNegative)
    if lr is None and config.has("optimizer.type"):
        raise config.missing(LR, "is not set, so the Trainer's rate does not reach the optimizer")
    return lr


def optimizer(
    config: Source, fillers: Fillers, schedules: dict[str, Params]
) -> dict[str, Any] | None:
    """DeepSpeed's optimizer as a plan's section, or None if its `config` has none."""
    auto = _filled(config, fillers, "") if config.has("optimizer.type") else {}
    return deepspeed.optimizer(config, auto, schedules)


def clip_norm(config: Source | None, of_the_trainer: Callable[[], float]) -> float:
    """The largest norm of the gradients. Under DeepSpeed, the Trainer leaves clipping to it."""
    if config is None or config.peek("gradient_clipping") == "auto":
        return of_the_trainer()
    return float(config.get("gradient_clipping", NonNegative, 1.0))


def _filled(config: Source, fillers: Fillers, prefix: str) -> dict[str, Any]:
    wanted = [path for path in fillers if path.startswith(prefix) and config.peek(path) == "auto"]
    return {path: fillers[path]() for path in wanted}


def _takes_the_optimizers_rate(config: Source) -> bool:
    return not config.has("scheduler.params.warmup_max_lr")


def _warn_of_conflicts(source: Source, config: Source) -> None:
    for path, key in _TWINS.items():
        theirs, ours = _number(config.peek(path)), _number(source.peek(key))
        # A share of the run, or the -1 of `max_steps`, is no number of steps.
        if theirs is None or ours is None or (key != "learning_rate" and ours < 1):
            continue
        if theirs != ours:
            source.leave_out(
                f"{key} is left out, since {config.path(path)} wins. The Trainer itself will not "
                'start while the two differ: make the second "auto".'
            )


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        return checking.read_number(value)
    return value if isinstance(value, int | float) else None
