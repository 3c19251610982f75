"""The LARS and LAMB rules, for one weight at a time.

Both scale a weight's step by a trust ratio: the norm of the weight over that of its update.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar

from lingsched.backends import Array
from lingsched.errors import ConfigError

# The settings that say how much of a moment is kept. At 1, it would never forget.
_DECAY_RATES = ("beta", "beta1", "beta2")


class Rule:
    """An optimizer's settings, and the update that they define.

    A setting is a number, or a framework's scalar where it follows a schedule.

    Attributes:
        moments: The names of the arrays that the optimizer must keep for each weight.
    """

    moments: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # A framework's scalar may be a tracer, which has no value to check.
            if not isinstance(value, int | float):
                continue
            limit = 1 if name in _DECAY_RATES else math.inf
            if not 0 <= value < limit:
                raise ConfigError(f"must be at least 0 and below {limit}, got {value}", name)

    def update(
        self,
        ops: ModuleType,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Sequence[Array]]:
        """One update of one weight. It changes none of its arguments.

        Args:
            ops: `jax.numpy`, `keras.ops` or `torch`, which agree on the few functions used here.
            weight: In at least float32, like the other arrays.
            gradient: The weight's gradient, as a dense array.
            moments: The weight's moments, in the order of the attribute `moments`.
            rate: The learning rate.
            number: Which update this is, counted from 1.
            excluded: Whether the weight gets neither decay nor the trust ratio.

        Returns:
            What to subtract from the weight, and the new moments.
        """
        raise NotImplementedError


@dataclass
class Lars(Rule):
    """Layer-wise adaptive rate scaling (arXiv:1708.03888), as in `flax.optim.LARS`."""

    beta: Array
    weight_decay: Array
    trust_coefficient: Array
    eps: Array
    nesterov: bool

    moments = ("momentum",)

    def update(
        self,
        ops: ModuleType,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Sequence[Array]]:
        if not excluded:
            weight_norm = _norm(ops, weight)
            gradient_norm = _norm(ops, gradient)
            rate = rate * _ratio_or_one(
                ops,
                self.trust_coefficient * weight_norm,
                gradient_norm + self.weight_decay * weight_norm + self.eps,
                applies=(weight_norm > 0) & (gradient_norm > 0),
            )
            gradient = gradient + self.weight_decay * weight
        step = rate * gradient
        momentum = self.beta * moments[0] + step
        if self.nesterov:
            return step + self.beta * momentum, [momentum]
        return momentum, [momentum]


@dataclass
class Lamb(Rule):
    """Layer-wise adaptive moments (arXiv:1904.00962), as in MXNet.

    `lower_bound`, `upper_bound` and `clip_gradient` are off if they are None or 0.
    """

    beta1: Array
    beta2: Array
    epsilon: Array
    lower_bound: Array | None = None
    upper_bound: Array | None = None
    bias_correction: bool = True
    weight_decay: Array = 0
    rescale_grad: Array = 1
    clip_gradient: Array | None = None

    moments = ("mean", "variance")

    def update(
        self,
        ops: ModuleType,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Sequence[Array]]:
        gradient = gradient * self.rescale_grad
        if not _is_off(self.clip_gradient):
            gradient = _clip(ops, gradient, _bound(ops, self.clip_gradient, if_off=math.inf))
        mean = self.beta1 * moments[0] + (1 - self.beta1) * gradient
        variance = self.beta2 * moments[1] + (1 - self.beta2) * gradient * _conjugate(ops, gradient)
        if self.bias_correction:
            corrected_mean = mean / _bias(ops, self.beta1, number)
            corrected_variance = variance / _bias(ops, self.beta2, number)
            direction = corrected_mean / (ops.sqrt(corrected_variance) + self.epsilon)
        else:
            direction = mean / (ops.sqrt(variance) + self.epsilon)
        if not excluded:
            direction = direction + self.weight_decay * weight
            rate = rate * self._trust_ratio(ops, weight, direction)
        return rate * direction, [mean, variance]

    def _trust_ratio(self, ops: ModuleType, weight: Array, direction: Array) -> Array:
        weight_norm = _norm(ops, weight)
        direction_norm = _norm(ops, direction)
        if not (_is_off(self.lower_bound) and _is_off(self.upper_bound)):
            lowest = _bound(ops, self.lower_bound, if_off=0.0)
            highest = _bound(ops, self.upper_bound, if_off=math.inf)
            weight_norm = ops.clip(weight_norm, lowest, highest)
        applies = (weight_norm > 0) & (direction_norm > 0)
        return _ratio_or_one(ops, weight_norm, direction_norm, applies=applies)


def _is_off(setting: Array | None) -> bool:
    """Whether a setting is known to be None or 0. Of a tracer, nothing is known."""
    return setting is None or (isinstance(setting, int | float) and setting == 0)


def _bound(ops: ModuleType, setting: Array | None, *, if_off: float) -> Array:
    """A bound's value, or `if_off` where it is None or 0."""
    if setting is None or isinstance(setting, int | float):
        return setting or if_off
    # `optax.inject_hyperparams` gives each setting the weights' dtype, even a complex one.
    return ops.where(setting == 0, if_off, ops.real(setting))


def _is_complex(array: Array) -> bool:
    # The frameworks have no test in common, but they name their dtypes alike.
    return "complex" in str(array.dtype)


def _conjugate(ops: ModuleType, array: Array) -> Array:
    return ops.conj(array) if _is_complex(array) else array


def _clip(ops: ModuleType, array: Array, limit: Array) -> Array:
    """Limits the size of each element. A complex one keeps its phase."""
    if _is_complex(array):
        size = ops.abs(array)
        return array * _ratio_or_one(ops, limit, size, applies=size > limit)
    return ops.clip(array, -limit, limit)


def _norm(ops: ModuleType, array: Array) -> Array:
    if _is_complex(array):
        array = ops.abs(array)
    return ops.sqrt(ops.sum(array * array))


def _ratio_or_one(ops: ModuleType, numerator: Array, divisor: Array, *, applies: Array) -> Array:
    """A trust ratio, or 1 where it does not apply, so that weights which start at zero move."""
    # `where` computes both of its branches, so the one that is not chosen must not divide by 0.
    safe_divisor = ops.where(applies, divisor, 1.0)
    return ops.where(applies, numerator / safe_divisor, 1.0)


def _bias(ops: ModuleType, beta: Array, number: Array) -> Array:
    """`1 - beta^number`: the factor by which a moment is too small for having started at 0."""
    if not isinstance(beta, int | float):
        log_beta = ops.log(beta)
    elif beta == 0:
        return 1.0
    else:
        log_beta = math.log(beta)
    # With a beta of 0.999, subtracting from 1 in float32 would lose three digits.
    return -ops.expm1(number * log_beta)
