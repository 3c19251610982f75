"""Calls of an optimizer's `step` that are not updates."""

from typing import Any

import torch

from lingsched.adapters.torch import param_groups


def is_dry_run(optimizer: Any, first_rate: object) -> bool:
    """Returns whether this step only makes the state, as `torch.distributed.checkpoint` has it do.

    That library steps an optimizer that has no state yet, with every rate and gradient set to 0.
    The first update of a warm-up may look the same. But only a dry run replaces `first_rate`, the
    object that we left as the first group's rate.
    """
    groups = optimizer.param_groups
    if optimizer.state or groups[0]["lr"] is first_rate:
        return False
    for group in groups:
        if not param_groups.is_on_host(group["lr"]) or group["lr"] != 0:
            return False
    gradients = [w.grad for group in groups for w in group["params"] if w.grad is not None]
    return bool(gradients) and not any(gradient.any() for gradient in gradients)


def forget_dry_run(optimizer: Any) -> None:
    """Zeroes the state, to which a dry run has added a step and, through the decay, momentum."""
    # In an unknown optimizer, only the count of steps is sure to start at 0.
    starts_at_zero = getattr(optimizer, "state_starts_at_zero", False)
    for entry in optimizer.state.values():
        for name, value in entry.items():
            if isinstance(value, torch.Tensor) and (starts_at_zero or name == "step"):
                value.zero_()


def forget_new_state(optimizer: Any, known: int) -> None:
    """After a skipped step, drops the state of all weights but the `known` first ones.

    Fused SGD allocates a weight's momentum in its first step, and a skipped one never fills it.
    """
    for weight in list(optimizer.state)[known:]:
        del optimizer.state[weight]


def overflow_of(optimizer: Any) -> Any:
    """Returns a tensor that is not 0 if `GradScaler` skips a fused step, or else None."""
    return getattr(optimizer, "found_inf", None)
