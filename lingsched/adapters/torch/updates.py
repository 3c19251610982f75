"""Where a plan's update differs from PyTorch's own, so that it is the same in every framework."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim.rmsprop import rmsprop

from lingsched.adapters.torch import kernels
from lingsched.adapters.torch.param_groups import ParamGroup
from lingsched.backends import Array
from lingsched.errors import ConfigError

_16_BIT = (torch.float16, torch.bfloat16)
# So few stay in the cache from one operation to the next. Other devices take all at once.
_WEIGHTS_AT_ONCE_ON_CPU = 2


class Float32Moments(torch.optim.Optimizer):
    """Makes one of PyTorch's optimizers keep its moments, and compute, in at least float32.

    In float16, Adam's variance of a small gradient is 0, and the update is infinite. In bfloat16,
    the variance never decays, since a factor of 0.999 rounds to 1.
    """

    param_groups: list[ParamGroup]
    state: dict[Array, Any]

    def step(self, closure: Callable[[], Array] | None = None) -> Array:
        """Updates every weight that has a gradient, after calling any `closure` for the loss."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if any(w.dtype in _16_BIT for group in self.param_groups for w in group["params"]):
            self._update_float32_copies()
        else:
            self._update()
        return loss

    def _update(self) -> None:
        # PyTorch wraps a class's `step` in the hooks once it has an instance. They run around ours.
        step = super().step.__func__
        (step.__wrapped__ if getattr(step, "hooked", False) else step)(self)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _update_float32_copies(self) -> None:
        """Runs the update on copies of the weights, a chunk at a time to bound the memory."""
        groups, state = self.param_groups, self.state
        try:
            for group in groups:
                if group.get("fused"):  # The user's way to keep 16-bit moments.
                    refuse_fused_float16(group)
                    self.param_groups, self.state = [group], state
                    self._update()
                    continue
                for chunk in kernels.chunks([w for w in group["params"] if w.grad is not None]):
                    copies = [_float32_copy(weight, state.get(weight, {})) for weight in chunk]
                    pairs = list(zip(chunk, copies, strict=True))
                    self.param_groups = [group | {"params": copies}]
                    self.state = defaultdict(dict, {c: state[w] for w, c in pairs if w in state})
                    self._update()
                    for weight, copy in pairs:
                        weight.copy_(copy)
                        if copy in self.state:
                            state[weight] = self.state[copy]
        finally:
            self.param_groups, self.state = groups, state


def _float32_copy(weight: Array, moments: dict[str, Any]) -> Array:
    """Returns a weight and its gradient in at least float32, and widens its `moments` in place."""
    if weight.dtype not in _16_BIT:
        return weight
    for name, moment in moments.items():
        if getattr(moment, "dtype", None) in _16_BIT:  # It is from a pickle of 0.2.0.
            moments[name] = moment.float()
    copy = weight.detach().float()
    copy.grad = weight.grad.float()
    return copy


def refuse_fused_float16(group: ParamGroup) -> None:
    """Raises if a parameter group would keep its moments in float16."""
    if group.get("fused") and any(weight.dtype == torch.float16 for weight in group["params"]):
        raise ConfigError(
            "A fused optimizer keeps float16 moments for float16 weights, and they underflow. "
            'Remove fused=True (in the Trainer, set optim="adamw_torch"), or use bfloat16 weights.'
        )


def load_wide_moments(
    state: Mapping[Array, Any],
    group: ParamGroup,
    saved: ParamGroup,
    saved_state: Mapping[Any, Any],
    *,
    widens: bool = True,
) -> None:
    """Loads one group's moments again, after PyTorch has rounded them to their weights' dtype.

    Those of 16-bit weights become float32 if it `widens` them, and otherwise stay as saved.
    """
    for key, weight in zip(saved["params"], group["params"], strict=True):
        for name, value in saved_state.get(key, {}).items():
            if not isinstance(value, torch.Tensor):
                continue
            if not value.is_floating_point() and not value.is_complex():
                # The count of LARS and LAMB, or a custom optimizer's quantized moment.
                state[weight][name] = value.to("cpu" if name == "step" else weight.device)
            elif name != "step" and weight.dtype in _16_BIT:
                state[weight][name] = value.to(weight.device, torch.float32 if widens else None)


class RMSprop(Float32Moments, torch.optim.RMSprop):
    """RMSprop whose momentum holds the rate times the direction, as in Keras and optax.

    PyTorch's holds the direction alone, which gives other weights once the rate changes.
    """

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _update(self) -> None:
        for group in self.param_groups:
            weights: list[Array]
            weights, gradients, squares, momenta, means, steps = [], [], [], [], [], []  # type: ignore[var-annotated]
            has_complex = self._init_group(
                group, weights, gradients, squares, momenta, means, steps
            )
            options = {key: group[key] for key in _RMSPROP_KEYS} | {"has_complex": has_complex}
            if not momenta:
                rmsprop(weights, gradients, squares, means, [], steps, **options)
                continue
            if group["weight_decay"]:
                decay = -group["weight_decay"] if group["maximize"] else group["weight_decay"]
                gradients = torch._foreach_add(gradients, weights, alpha=decay)
            # Without momentum, and at minus the rate, PyTorch adds the rate times the direction to
            # the tensors that it is given as the weights.
            options |= {"lr": -group["lr"], "momentum": 0, "weight_decay": 0}
            size = _WEIGHTS_AT_ONCE_ON_CPU if weights[0].is_cpu else len(weights)
            for first in range(0, len(weights), size):
                at = slice(first, first + size)
                torch._foreach_mul_(momenta[at], group["momentum"])
                rmsprop(
                    momenta[at], gradients[at], squares[at], means[at], [], steps[at], **options
                )
                torch._foreach_sub_(weights[at], momenta[at])


_RMSPROP_KEYS = (
    "lr",
    "alpha",
    "eps",
    "weight_decay",
    "momentum",
    "centered",
    "foreach",
    "maximize",
    "capturable",
)
