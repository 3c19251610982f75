"""Updates a group of weights by a rule, each in the way that is fastest on its device."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from lingsched.adapters.torch.arithmetic import Chunk, ChunkArithmetic, CpuArithmetic, is_number
from lingsched.backends import Array
from lingsched.optim import rules

# The most elements in a chunk, which bounds the memory that intermediate results take.
_CHUNK_SIZE = 2**23

_ON_CPU = CpuArithmetic()
_IN_CHUNKS = ChunkArithmetic()

State = Mapping[Array, dict[str, Array]]


class _Kind(NamedTuple):
    """What the weights of a chunk have in common. `number` counts their updates, with this one."""

    device: Any
    dtype: Any
    excluded: bool
    number: int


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
            number = own["step"].item() + 1
            own["step"].fill_(number)
            plain[_Kind(weight.device, weight.dtype, is_excluded, number)].append(weight)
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
            number=kind.number,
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
    number = torch.tensor(kind.number, dtype=dtype, device="cpu")
    for chunk in _split(weights):
        factor, direction, _ = rule.apply(
            _IN_CHUNKS,
            Chunk([_widened(weight, dtype) for weight in chunk]),
            Chunk([_widened(weight.grad, dtype) for weight in chunk]),
            [Chunk([state[weight][name] for weight in chunk]) for name in rule.moments],
            rate=rate,
            number=number,
            excluded=kind.excluded,
        )
        torch._foreach_sub_(chunk, (direction * factor).tensors)


def _split(weights: list[Array]) -> Iterator[list[Array]]:
    """Runs of weights that are within a chunk's size. A larger weight is alone in its run."""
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
    # To ask is several times faster than a conversion that has nothing to do.
    if tensor.dtype == dtype and tensor.layout == torch.strided:
        return tensor
    return tensor.to_dense().to(dtype)


def _with_settings(rule: rules.UpdateRule, convert: Callable[[Array], Array]) -> rules.UpdateRule:
    """A like rule, in which each setting that is a tensor is converted."""
    settings = dict(vars(rule))
    for name, setting in vars(rule).items():
        if isinstance(setting, torch.Tensor):
            settings[name] = convert(setting)
    return type(rule)(**settings)


def _scalar_for(weight: Array, scalar: Array) -> Array:
    """A scalar in the precision of the weight's update, since some devices have no float64."""
    if not isinstance(scalar, torch.Tensor):
        return scalar
    is_double = weight.dtype in (torch.float64, torch.complex128)
    # Any device takes a scalar from the CPU as it is, and a copy would have to wait for it.
    device = scalar.device if scalar.is_cpu else weight.device
    return scalar.to(device, torch.float64 if is_double else torch.float32)
