"""Clips all of an optimizer's gradients by their global norm, as part of its step."""

from typing import Any

import torch

from lingsched.adapters.torch import hooks, param_groups, sharding
from lingsched.backends import Array


def clip_before_step(
    max_norm: float, process_group: Any, optimizer: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """A step's pre-hook. It clips at once, or after the closure, which makes the gradients."""
    if getattr(hooks.controller_of(optimizer), "is_under_engine", False):
        return None  # DeepSpeed has clipped, by the norm of all the shards.
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None:
        _clip(max_norm, process_group, optimizer)
        return None

    def closure_and_clip() -> Array:
        loss = closure()
        _clip(max_norm, process_group, optimizer)
        return loss

    return args[:1], kwargs | {"closure": closure_and_clip}


@torch.no_grad()  # type: ignore[untyped-decorator]
def _clip(max_norm: float, process_group: Any, optimizer: Any) -> None:
    weights = param_groups.weights_of(optimizer)
    sharding.refuse_shards_for_clipping(weights)
    gradients = []
    for weight in weights:
        if weight.grad is None:
            continue
        if weight.grad.is_sparse:
            # Until then a row may be there several times, and its parts have another norm.
            weight.grad = weight.grad.coalesce()
            gradients.append(weight.grad.values())
        else:
            gradients.append(weight.grad)
    norm = torch.nn.utils.get_total_norm(gradients)
    if process_group is not None:
        # The norm of `DTensor`s is still spread over their own processes.
        norm = norm.full_tensor() if hasattr(norm, "full_tensor") else norm
        squared = norm.to(weights[0].device, torch.float32).square()
        torch.distributed.all_reduce(squared, group=process_group)
        norm = squared.sqrt()
    # `GradScaler` leaves the unscaling to a fused optimizer, and gives it the scale.
    scale = getattr(optimizer, "grad_scale", None)
    if scale is not None:
        norm = norm / scale.to(norm.device)
    # PyTorch's own function adds 1e-6 to the norm, which Keras and optax do not.
    factor = (max_norm / norm).clamp(max=1)
    for device in {gradient.device for gradient in gradients}:
        torch._foreach_mul_(
            [each for each in gradients if each.device == device], factor.to(device)
        )
