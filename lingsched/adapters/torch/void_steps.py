"""Calls of an optimizer's `step` that are no updates."""

from typing import Any

import torch


def is_dry_run(optimizer: Any) -> bool:
    """Whether this step only makes the state, as `torch.distributed.checkpoint` has it do.

    It steps an optimizer that has no state yet with every rate and every gradient set to 0.
    """
    if optimizer.state:
        return False
    groups = optimizer.param_groups
    for group in groups:
        # Those rates are on the CPU, and reading any other would wait for its device.
        if not getattr(group["lr"], "is_cpu", True) or group["lr"] != 0:
            return False
    gradients = [w.grad for group in groups for w in group["params"] if w.grad is not None]
    return bool(gradients) and not any(gradient.any() for gradient in gradients)


def forget_dry_run(optimizer: Any) -> None:
    """Zeroes the state, to which a dry run has added a step and, through the decay, momentum."""
    for entry in optimizer.state.values():
        for value in entry.values():
            if isinstance(value, torch.Tensor):
                value.zero_()


def overflow_of(optimizer: Any) -> Any:
    """A tensor that is not 0 if `GradScaler` has told a fused step to change nothing, or None."""
    return getattr(optimizer, "found_inf", None)
