"""Refuses what cannot work on flat shards of the weights, as FSDP1 and DeepSpeed make them.

The weights of FSDP2 are `DTensor`s, whose shapes and norms are those of the whole.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch

from lingsched.adapters.torch.param_groups import weights_of
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import Optimizer

_FSDP1 = "FullyShardedDataParallel (FSDP1)"
_USE_FSDP2 = "Shard the model with FSDP2's fully_shard"
# The optimizers whose update of one element depends on the rest of its weight.
_NOT_ELEMENTWISE = re.compile("lars|lamb|muon|adafactor|shampoo|soap", re.IGNORECASE)


def refuse_shards_for_ndim(section: Optimizer, weights: Sequence[Array]) -> None:
    """Raises if a group selects weights by a shape that they have lost."""
    for index, group in enumerate(section.groups):
        if group.ndim is not None and _are_flattened(weights):
            raise ConfigError(
                f"needs the weights' shapes, which {_FSDP1} has flattened. {_USE_FSDP2}, or select "
                "the weights with match",
                f"optimizer.groups[{index}].ndim",
            )


def refuse_shards_for_clipping(weights: Sequence[Array]) -> None:
    """Raises if each process would clip by the norm of its own part of the gradients."""
    if _are_flattened(weights) and torch.distributed.get_world_size() > 1:
        raise ConfigError(
            f"cannot be used with {_FSDP1}, where each process has only a part of the norm. "
            f"{_USE_FSDP2}, or remove this and call model.clip_grad_norm_",
            "optimizer.clip_norm",
        )


def refuse_fsdp1_shards(optimizer: Any) -> None:
    """Raises if FSDP1 has flattened the weights of an optimizer that needs them whole."""
    if _are_flattened(weights_of(optimizer)):
        refuse_flat_shards(optimizer, _FSDP1)


def refuse_flat_shards(optimizer: Any, engine: str) -> None:
    """Raises if one of our optimizers needs whole weights, which `engine` flattens."""
    for name in getattr(optimizer, "class_names", ()):
        if _NOT_ELEMENTWISE.search(name):
            raise ConfigError(
                f"{name} needs each whole weight, which {engine} flattens and cuts up. "
                "Use an optimizer such as adamw, or DDP. FSDP2 works with Muon, LARS and LAMB."
            )


def _are_flattened(weights: Sequence[Array]) -> bool:
    managed = [weight for weight in weights if getattr(weight, "_fsdp_flattened", False)]
    # With `NO_SHARD` and `use_orig_params`, the weights stay whole and keep their shapes.
    return bool(managed) and all(weight.ndim <= 1 for weight in managed)
