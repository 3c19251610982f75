"""Applies the LARS and LAMB rules to weights, each in the way that is fastest on its device.

The fast paths are subclasses of `rules.Arithmetic`, which says what each method computes.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from lingsched.backends import Array
from lingsched.backends.python import PYTHON
from lingsched.optim import rules

# The max elements in a chunk, which bounds the memory that intermediate results take.
_CHUNK_SIZE = 2**23
# Up to this size, PyTorch's own operations stay on one thread. A dot product would wake the others,
# and on a busy machine wait long for them.
_LARGEST_ON_ONE_THREAD = 2**15
# The max elements that one dot product sums. In float32, its error then stays below 1e-6.
_LONGEST_DOT = 2**18

State = Mapping[Array, dict[str, Array]]


class _Kind(NamedTuple):
    """What the weights of a chunk have in common. `updates` includes the current one."""

    device: Any
    dtype: Any
    excluded: bool
    updates: int


def wide_dtype(weight: Array) -> Any:
    """The dtype of the moments and the update of `weight`: its own, but at least float32."""
    return torch.promote_types(weight.dtype, torch.float32)


def update(
    rule: rules.UpdateRule,
    weights: Sequence[Array],
    excluded: Sequence[bool],
    state: State,
    rate: float | Array,
) -> None:
    """Updates, in place, each weight that has a gradient. Call it under `torch.no_grad()`.

    Args:
        rule: LARS or LAMB, with the group's settings.
        weights: The group's weights, of any dtypes and on any devices.
        excluded: For each weight, whether it gets neither decay nor the trust ratio.
        state: The optimizer's `state`. For each weight it holds `step` and the rule's moments.
        rate: A number, or a 0-d tensor on the CPU or on the weights' device.
    """
    plain = defaultdict(list)
    for weight, is_excluded in zip(weights, excluded, strict=True):
        if weight.grad is None:
            continue
        own = state[weight]
        if not own:
            own["step"] = torch.zeros((), dtype=torch.int64, device="cpu")
            for name in rule.moments:
                own[name] = torch.zeros_like(weight, dtype=wide_dtype(weight))
        if _is_plain(weight):
            count = own["step"].item() + 1
            own["step"].fill_(count)
            plain[_Kind(weight.device, weight.dtype, is_excluded, count)].append(weight)
        else:
            own["step"].add_(1)
            _update_any(rule, weight, own, rate, is_excluded)
    for kind, alike in plain.items():
        if kind.device.type == "cpu":
            _update_on_cpu(rule, alike, state, rate, kind)
        else:
            _update_in_chunks(rule, alike, state, rate, kind)


def _is_plain(weight: Array) -> bool:
    """Whether a weight is an ordinary real tensor, which the faster arithmetics need."""
    # A compiler fuses the operations by itself, and to read a number would break its graph.
    if torch.compiler.is_compiling():
        return False
    # A subclass may not hold its elements itself: a DTensor's are spread over processes.
    return type(weight) in (torch.Tensor, torch.nn.Parameter) and not weight.is_complex()


def _update_any(
    rule: rules.UpdateRule, weight: Array, own: dict[str, Array], rate: Array, excluded: bool
) -> None:
    """Updates a weight of any kind, by ordinary operations."""
    dtype = wide_dtype(weight)
    rule = _with_settings(rule, lambda setting: _scalar_for(weight, setting))
    moments = [own[name] for name in rule.moments]
    step, new_moments = rule.update(
        torch,
        _widened(weight, dtype),
        _widened(weight.grad, dtype),
        moments,
        rate=_scalar_for(weight, rate),
        number=_scalar_for(weight, own["step"]),
        excluded=excluded,
    )
    weight.sub_(step)
    for held, value in zip(moments, new_moments, strict=True):
        held.copy_(value)


def _update_on_cpu(
    rule: rules.UpdateRule, weights: list[Array], state: State, rate: Array, kind: _Kind
) -> None:
    """Finishes one weight before the next, while its tensors are in the cache."""
    dtype = wide_dtype(weights[0])
    rule = _with_settings(rule, float)
    rate = float(rate)
    for weight in weights:
        own = state[weight]
        factor, direction, _ = rule.apply(
            _ON_CPU,
            _widened(weight, dtype),
            _widened(weight.grad, dtype),
            [own[name] for name in rule.moments],
            rate=rate,
            number=kind.updates,
            excluded=kind.excluded,
        )
        weight.sub_(direction, alpha=factor)


def _update_in_chunks(
    rule: rules.UpdateRule, weights: list[Array], state: State, rate: Array, kind: _Kind
) -> None:
    """Updates many weights by each operation, since a device is slow to launch one."""
    dtype = wide_dtype(weights[0])

    def convert(scalar: Array) -> Array:
        return float(scalar) if is_number(scalar) else _scalar_for(weights[0], scalar)

    rule = _with_settings(rule, convert)
    rate = convert(rate)
    count = torch.tensor(kind.updates, dtype=dtype, device="cpu")
    for chunk in chunks(weights):
        factor, direction, _ = rule.apply(
            _IN_CHUNKS,
            Chunk([_widened(weight, dtype) for weight in chunk]),
            Chunk([_widened(weight.grad, dtype) for weight in chunk]),
            [Chunk([state[weight][name] for weight in chunk]) for name in rule.moments],
            rate=rate,
            number=count,
            excluded=kind.excluded,
        )
        torch._foreach_sub_(chunk, (direction * factor).tensors)


def chunks(weights: list[Array]) -> Iterator[list[Array]]:
    """Yields lists of weights that fit in a chunk. A larger weight is alone in its list."""
    run: list[Array] = []
    size = 0
    for weight in weights:
        if run and size + weight.numel() > _CHUNK_SIZE:
            yield run
            run = []
            size = 0
        run.append(weight)
        size += weight.numel()
    yield run


def _widened(tensor: Array, dtype: Any) -> Array:
    """A tensor as a dense one of that dtype."""
    # The check is several times faster than a conversion that has nothing to do.
    if tensor.dtype == dtype and tensor.layout == torch.strided:
        return tensor
    return tensor.to_dense().to(dtype)


def _with_settings(rule: rules.UpdateRule, convert: Callable[[Array], Array]) -> rules.UpdateRule:
    """Returns a copy of the rule, in which each setting that is a tensor is converted."""
    # PyTorch 2.6 can compile neither `vars(rule)` nor a call of `type(rule)`.
    settings = [getattr(rule, name) for name in rule.__match_args__]
    return rule.__class__(*[convert(s) if isinstance(s, torch.Tensor) else s for s in settings])


def _scalar_for(weight: Array, scalar: Array) -> Array:
    """A scalar in the precision of the weight's update, since some devices have no float64."""
    if not isinstance(scalar, torch.Tensor):
        return scalar
    is_double = weight.dtype in (torch.float64, torch.complex128)
    # Any device takes a scalar from the CPU as it is, and a copy would have to wait for it.
    device = scalar.device if scalar.is_cpu else weight.device
    return scalar.to(device, torch.float64 if is_double else torch.float32)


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


_ON_CPU = CpuArithmetic()
_IN_CHUNKS = ChunkArithmetic()
