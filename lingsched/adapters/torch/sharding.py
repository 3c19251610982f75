"""Refuses to take norms of FSDP1's shards. Those of FSDP2 are `DTensor`s, whose norms are whole."""

from collections.abc import Sequence

import torch

from lingsched.backends import Array
from lingsched.errors import ConfigError

_USE_FSDP2 = "Shard the model with FSDP2's fully_shard"


def refuse_shards_for_clipping(weights: Sequence[Array]) -> None:
    """Raises if each process would clip by the norm of its own part of the gradients."""
    if _are_flattened(weights) and torch.distributed.get_world_size() > 1:
        raise ConfigError(
            "cannot be used with FullyShardedDataParallel (FSDP1), where each process has only a "
            f"part of the norm. {_USE_FSDP2}, or remove this and call model.clip_grad_norm_",
            "optimizer.clip_norm",
        )


def refuse_shards_for_trust_ratios(optimizer_name: str, weights: Sequence[Array]) -> None:
    """Raises if the weights are not the model's own, each of which needs its own norm."""
    if _are_flattened(weights):
        raise ConfigError(
            f"{optimizer_name} needs the norm of each whole weight, which FullyShardedDataParallel "
            f"(FSDP1) has flattened and cut up. {_USE_FSDP2}."
        )


def _are_flattened(weights: Sequence[Array]) -> bool:
    managed = [weight for weight in weights if getattr(weight, "_fsdp_flattened", False)]
    # With `NO_SHARD` and `use_orig_params`, the weights stay whole and keep their shapes.
    return bool(managed) and all(weight.ndim <= 1 for weight in managed)
