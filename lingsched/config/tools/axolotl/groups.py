"""The groups of weights that axolotl gives rates of their own."""

import re
from typing import Any

from lingsched.config.tools.axolotl import adamw
from lingsched.config.tools.source import Source
from lingsched.config.tools.transformers import optimizers
from lingsched.config.tools.transformers.arguments import Arguments
from lingsched.converters import parts
from lingsched.converters.tables import NonNegative
from lingsched.errors import ConfigError, under
from lingsched.hyperparams import checking

_EMBEDDINGS = r"embed_tokens|lm_head|modules_to_save\.default\.weight$"
_KEYS = ("embedding_lr_scale", "embedding_lr", "lr_groups")


def read(arguments: Arguments, *, has_one_rate: bool) -> list[dict[str, Any]]:
    """A plan's `optimizer.groups`.

    Args:
        arguments: axolotl's.
        has_one_rate: Whether the scheduler gives all groups the same rate.
    """
    source = arguments.source
    if source.find("loraplus_lr_ratio", NonNegative) is not None:
        source.leave_out(
            "loraplus_lr_ratio is left out: the plan has one rate for all weights. For that of "
            "LoRA's B matrices, add an entry to optimizer.groups."
        )
        return []
    given = [key for key in _KEYS if source.has(key)]
    # With these optimizers axolotl builds the groups itself, even if none has its own rate.
    if not given and source.peek("optimizer") not in adamw.NAMES:
        return []
    if given and (has_one_rate or not arguments.peak):
        raise source.error(given[0], "is not converted with this scheduler and rate")

    scale = source.find("embedding_lr_scale", NonNegative)
    rate = source.find("embedding_lr", NonNegative)
    if not scale:
        scale = parts.tidy(rate / arguments.peak) if rate else 1.0
    groups = [{"match": _EMBEDDINGS, "lr_scale": scale, "weight_decay": 0.0}]
    listed = _listed(source, arguments.peak) if source.has("lr_groups") else []
    # Biases and norms keep the base rate, even inside a module that is listed.
    return [*groups, {"match": optimizers.SPARED}, *listed] if listed else groups


def _listed(source: Source, peak: float) -> list[dict[str, Any]]:
    """A group for each module of `lr_groups`, in their order. A module's last rate counts."""
    scales: dict[str, float] = {}
    for index, entry in enumerate(source.find("lr_groups", list[dict[str, Any]])):
        with under(source.path(f"lr_groups[{index}]")):
            if not entry.keys() >= {"modules", "lr"}:
                raise ConfigError("must have modules and lr")
            with under("lr"):
                rate = checking.conform(entry["lr"], NonNegative, from_file=True)
            with under("modules"):
                modules = checking.conform(entry["modules"], list[str])
        scales |= dict.fromkeys(modules, parts.tidy(rate / peak))
    return [{"match": re.escape(module), "lr_scale": scale} for module, scale in scales.items()]
