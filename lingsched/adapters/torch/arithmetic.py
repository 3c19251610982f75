"""The rules' arithmetic for ordinary real tensors, in few operations and with moments in place.

The base class, `rules.Arithmetic`, says what each method computes.
"""

import functools
import math
from typing import Any

import torch

from lingsched.backends import Array
from lingsched.backends.python import PYTHON
from lingsched.optim import rules

# Up to this size, PyTorch's own operations stay on one thread. A dot product would wake the others,
# and on a busy machine wait long for them.
_LARGEST_ON_ONE_THREAD = 2**15
# The most elements that one dot product sums. In float32, its error then stays below 1e-6.
_LONGEST_DOT = 2**18


class CpuArithmetic(rules.Arithmetic):
    """For one weight on the CPU. Its norms are Python's numbers, as its settings must be.

    To read a number from a tensor there costs less than a single operation on that tensor.
    """

    def __init__(self) -> None:
        super().__init__(PYTHON)

    def add(self, array: Array, other: Array, *, times: float) -> Array:
        return array.add(other, alpha=times)

    def accumulate(self, moment: Array, array: Array, beta: float) -> Array:
        return torch.add(array, moment, alpha=beta, out=moment)

    def average(self, moment: Array, array: Array, beta: float) -> Array:
        return moment.lerp_(array, 1 - beta)

    def average_square(self, moment: Array, array: Array, beta: float) -> Array:
        return moment.mul_(_scalar(beta, moment.dtype)).addcmul_(array, array, value=1 - beta)

    def root(self, array: Array, *, over: float, plus: float) -> Array:
        root = array.sqrt()
        return torch.add(_scalar(plus, root.dtype), root, alpha=over**-0.5, out=root)

    def divide(self, array: Array, divisor: Array, *, over: float) -> Array:
        return torch.addcdiv(_scalar(0, array.dtype), array, divisor, value=1 / over, out=divisor)

    def clip(self, array: Array, limit: float) -> Array:
        return array.clamp(-limit, limit)

    def norm(self, array: Array) -> float:
        if array.numel() <= _LARGEST_ON_ONE_THREAD:
            return float(torch.linalg.vector_norm(array).item())
        # PyTorch's own norm loses digits as a tensor grows: it is 0.3% off for 40 million floats.
        if not array.is_contiguous():
            # In the order of its memory, a tensor such as a channels-last one needs no copy.
            array = array.permute(sorted(range(array.ndim), key=array.stride, reverse=True))
        flat = array.ravel()
        if flat.numel() <= _LONGEST_DOT:
            return math.sqrt(flat.dot(flat).item())
        return math.sqrt(sum(part.dot(part).item() for part in flat.split(_LONGEST_DOT)))


@functools.lru_cache(maxsize=32)
def _scalar(number: float, dtype: Any) -> Array:
    """A number as a tensor. Given the number, an operation would convert it anew each time."""
    return torch.tensor(number, dtype=dtype, device="cpu")


class Chunk:
    """Several weights' tensors, of one device and dtype, with the operators that the rules use.

    The other operand is a chunk, a scalar, or a vector with an element for each tensor.
    """

    def __init__(self, tensors: list[Array]) -> None:
        self.tensors = tensors

    def __mul__(self, other: Array) -> "Chunk":
        return Chunk(torch._foreach_mul(self.tensors, self.operand(other)))

    def __truediv__(self, other: Array) -> "Chunk":
        return Chunk(torch._foreach_div(self.tensors, self.operand(other)))

    def __imul__(self, other: Array) -> "Chunk":
        torch._foreach_mul_(self.tensors, self.operand(other))
        return self

    def __iadd__(self, other: Array) -> "Chunk":
        torch._foreach_add_(self.tensors, self.operand(other))
        return self

    def operand(self, other: Array) -> Array:
        """`other`, as a multi-tensor operation on this chunk takes it."""
        if isinstance(other, Chunk):
            return other.tensors
        if is_number(other):
            return float(other)
        return other.expand(len(self.tensors)).unbind()


class ChunkArithmetic(rules.Arithmetic):
    """For a `Chunk`, by multi-tensor operations. It never waits to read a number from the device.

    A norm is a vector, with an element for each weight.
    """

    def __init__(self) -> None:
        super().__init__(torch)

    def add(self, array: Chunk, other: Chunk, *, times: Array) -> Chunk:
        if is_number(times):
            return Chunk(torch._foreach_add(array.tensors, other.tensors, alpha=float(times)))
        total: Chunk = other * times
        total += array
        return total

    def accumulate(self, moment: Chunk, array: Chunk, beta: Array) -> Chunk:
        moment *= beta
        moment += array
        return moment

    def average(self, moment: Chunk, array: Chunk, beta: Array) -> Chunk:
        torch._foreach_lerp_(moment.tensors, array.tensors, moment.operand(1 - beta))
        return moment

    def average_square(self, moment: Chunk, array: Chunk, beta: Array) -> Chunk:
        if not is_number(beta):
            return self.average(moment, array * array, beta)
        moment *= beta
        torch._foreach_addcmul_(moment.tensors, array.tensors, array.tensors, value=1 - float(beta))
        return moment

    def root(self, array: Chunk, *, over: Array, plus: Array) -> Chunk:
        root: Chunk = array / over
        torch._foreach_sqrt_(root.tensors)
        root += plus
        return root

    def divide(self, array: Chunk, divisor: Chunk, *, over: Array) -> Chunk:
        divisor *= over
        return array / divisor

    def clip(self, array: Chunk, limit: Array) -> Chunk:
        clipped = torch._foreach_clamp_max(array.tensors, array.operand(limit))
        torch._foreach_clamp_min_(clipped, array.operand(-limit))
        return Chunk(clipped)

    def norm(self, array: Chunk) -> Array:
        return torch.stack(torch._foreach_norm(array.tensors))


def is_number(scalar: Array) -> bool:
    """Whether a scalar is one number that can be read without waiting for a device."""
    return not isinstance(scalar, torch.Tensor) or (scalar.is_cpu and scalar.ndim == 0)
