"""PyTorch, on the device of the step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lingsched.backends.base import Array, Backend, Evaluate, not_a_step
from lingsched.backends.grid import FLOAT32, INT64, REAL, Grid


class TorchBackend(Backend):
    """Steps are widened to int64 or float64, except on Apple's GPUs, which lack float64."""

    name = "torch"

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype, torch)
        self._result = getattr(torch, dtype)
        self._value = getattr(torch, self.precision)

    def _alike(self, a: Array, b: Array) -> list[Array]:
        dtype = next((x.dtype for x in (a, b) if isinstance(x, torch.Tensor)), self._value)
        return [x if isinstance(x, torch.Tensor) else torch.tensor(x, dtype=dtype) for x in (a, b)]

    def power(self, a: Array, b: Array) -> Array:
        return torch.pow(*self._alike(a, b))

    def minimum(self, a: Array, b: Array) -> Array:
        return torch.minimum(*self._alike(a, b))

    def maximum(self, a: Array, b: Array) -> Array:
        return torch.maximum(*self._alike(a, b))

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return torch.where(condition, *self._alike(a, b))

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        step = torch.as_tensor(step)
        if step.dtype == torch.bool or step.is_complex():
            raise not_a_step(step.dtype)
        wide = torch.float32 if step.device.type == "mps" else torch.float64
        step = step.to(wide if step.is_floating_point() else torch.int64)
        value = self.to_float(evaluate(self, step)).to(step.device, self._result)
        return value.expand(step.shape).contiguous()

    def to_host(self, step: Any) -> Array | None:
        step = step.detach().cpu()
        # NumPy has no bfloat16.
        return (step.double() if step.is_floating_point() else step).numpy()

    def to_float(self, x: Array) -> Array:
        return torch.as_tensor(x, dtype=self._value)

    def call_on_host(self, function: Callable[[Array], Array], step: Array) -> Array:
        return self.to_float(function(step.detach().cpu().numpy())).to(step.device)

    def grid(self, step: Array) -> Grid:
        return {torch.int64: INT64, torch.float32: FLOAT32}.get(step.dtype, REAL)

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        return torch.bucketize(step.contiguous(), step.new_tensor(edges), right=True)

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        dtype = self._value if like is None else like.dtype
        return torch.take(torch.tensor(numbers, dtype=dtype, device=index.device), index)


BACKEND = TorchBackend
