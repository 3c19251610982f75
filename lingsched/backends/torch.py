"""PyTorch, on the device of the step."""

from collections.abc import Sequence
from typing import Any

import torch

from lingsched.backends.base import Array, Evaluate, Unary, step_dtype_error
from lingsched.backends.grid import FLOAT32, INT64, REAL, Grid
from lingsched.backends.library import LibraryBackend

_GRIDS = {torch.int64: INT64, torch.float32: FLOAT32}


def _sign(x: Array) -> Array:
    """Replaces `torch.sign`, which returns 0 for NaN."""
    return torch.where(x.isnan(), x, x.sign())


class TorchBackend(LibraryBackend):
    """Steps are widened to int64 or float64, except on Apple's GPUs, which lack float64."""

    name = "torch"

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype, torch, {"power": torch.pow, "sign": _sign})
        self._result_dtype = getattr(torch, dtype)
        self._compute_dtype = getattr(torch, self.precision)

    def _holds_floats(self, x: Array) -> bool:
        return isinstance(x, torch.Tensor) and x.is_floating_point()

    def _holds_integers(self, x: Array) -> bool:
        return isinstance(x, torch.Tensor) and not x.is_floating_point()

    def _promote(self, a: Array, b: Array) -> tuple[Array, Array]:
        if not isinstance(a, torch.Tensor):
            a = self._constant(a, other=b)
        if not isinstance(b, torch.Tensor):
            b = self._constant(b, other=a)
        return a, b

    def _constant(self, number: float, other: Array) -> Array:
        dtype = other.dtype if self._fits_dtype(number, other) else self._compute_dtype
        return torch.tensor(number, dtype=dtype)

    def _to_condition(self, x: Array) -> Array:
        return x if isinstance(x, torch.Tensor) else torch.tensor(x, dtype=torch.bool)

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        step = torch.as_tensor(step)
        if step.dtype == torch.bool or step.is_complex():
            raise step_dtype_error(step.dtype)
        wide = torch.float32 if step.device.type == "mps" else torch.float64
        step = step.to(wide if step.is_floating_point() else torch.int64)
        value = self.to_float(evaluate(self, step)).to(step.device, self._result_dtype)
        return value.expand(step.shape).contiguous()

    def to_host(self, step: Any) -> Array | None:
        if step.is_meta or torch.jit.is_tracing():
            return None
        step = step.detach().cpu()
        if step.is_floating_point():
            step = step.double()  # NumPy has no bfloat16.
        try:
            return step.numpy()
        except RuntimeError:
            # The fake tensors of `vmap` and `export` have no data, and no public API detects them.
            return None

    def to_float(self, x: Array) -> Array:
        return torch.as_tensor(x, dtype=self._compute_dtype)

    def call_on_host(self, function: Unary, step: Array) -> Array:
        return self.to_float(function(step.detach().cpu().numpy())).to(step.device)

    def grid(self, step: Array) -> Grid:
        return _GRIDS.get(step.dtype, REAL)

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        return torch.bucketize(step.contiguous(), step.new_tensor(edges), right=True)

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        dtype = self._compute_dtype if like is None else like.dtype
        table = torch.tensor(numbers, dtype=dtype, device=index.device)
        # Apple's GPUs have no `torch.take`, and `table[index]` would read a 0-d index on the host.
        return table.index_select(0, index.reshape(-1)).reshape(index.shape)


BACKEND = TorchBackend
