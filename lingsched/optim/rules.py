"""The LARS and LAMB rules.

Both scale a weight's step by a trust ratio: the norm of the weight over that of its update.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

from lingsched.backends import Array
from lingsched.errors import ConfigError

# The decay rates of the moments. They must be below 1, or a moment would never decay.
_DECAY_RATES = ("beta", "beta1", "beta2")
# A constant, since building `int | float` for each `isinstance` would slow every weight's update.
_PYTHON_NUMBER = (int, float)


class Arithmetic:
    """The primitive operations that the rules are written in, for any framework.

    A subclass may compute them faster. It may overwrite a `moment` or a `divisor` in place, but
    must not modify any other argument.

    Args:
        ops: The framework's functions. The rules apply them to norms and settings.
    """

    def __init__(self, ops: Any) -> None:
        self.ops = ops

    def add(self, array: Array, other: Array, *, times: Array) -> Array:
        """Returns `array + times * other`."""
        return array + times * other

    def accumulate(self, moment: Array, array: Array, beta: Array) -> Array:
        """Decays the running sum `moment` by `beta`, and adds `array`."""
        return beta * moment + array

    def average(self, moment: Array, array: Array, beta: Array) -> Array:
        """Updates the moving average `moment`, whose decay rate is `beta`, with `array`."""
        return beta * moment + (1 - beta) * array

    def average_square(self, moment: Array, array: Array, beta: Array) -> Array:
        """Like `average`, but with `|array|^2`."""
        conjugate = self.ops.conj(array) if _is_complex(array) else array
        return beta * moment + (1 - beta) * array * conjugate

    def root(self, array: Array, *, over: Array, plus: Array) -> Array:
        """Returns `sqrt(array / over) + plus`."""
        return self.ops.sqrt(_divide(array, over)) + plus

    def divide(self, array: Array, divisor: Array, *, over: Array) -> Array:
        """Returns `(array / over) / divisor`."""
        return _divide(array, over) / divisor

    def clip(self, array: Array, limit: Array) -> Array:
        """Clips the magnitude of each element to `limit`. A complex element keeps its phase."""
        if _is_complex(array):
            size = self.ops.abs(array)
            return array * _ratio_or_one(self.ops, limit, size, applies=size > limit)
        return self.ops.clip(array, -limit, limit)

    def norm(self, array: Array) -> Array:
        """Returns the Euclidean norm of `array`."""
        if _is_complex(array):
            array = self.ops.abs(array)
        return self.ops.sqrt(self.ops.sum(array * array))


class UpdateRule:
    """An optimizer's settings, and the update that they define.

    A setting is a number, or a framework's scalar where it follows a schedule.

    Attributes:
        moments: The names of the arrays that the optimizer must keep for each weight.
    """

    moments: ClassVar[tuple[str, ...]]
    __match_args__: ClassVar[tuple[str, ...]]  # The settings, as `dataclass` lists them.

    def __post_init__(self) -> None:
        for name in self.__match_args__:  # PyTorch 2.6 cannot compile `vars`.
            value = getattr(self, name)
            # A framework's scalar may be a tracer, which has no value to check.
            if not isinstance(value, _PYTHON_NUMBER):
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
        """Computes one update of one weight, without modifying any argument.

        Args:
            ops: `jax.numpy`, `keras.ops` or `torch`, which agree on the few functions used here.
            weight: In at least float32, like the other arrays.
            gradient: The weight's gradient, as a dense array.
            moments: The weight's moments, in the order of the attribute `moments`.
            rate: The learning rate.
            number: The update count, starting at 1.
            excluded: Whether the weight gets neither decay nor the trust ratio.

        Returns:
            The array to subtract from the weight, and the new moments.
        """
        factor, direction, new_moments = self.apply(
            Arithmetic(ops), weight, gradient, moments, rate=rate, number=number, excluded=excluded
        )
        if _is_constant(factor, 1):
            return direction, new_moments
        return factor * direction, new_moments

    def apply(
        self,
        arithmetic: Arithmetic,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Array, Sequence[Array]]:
        """Implements `update` with any `arithmetic`. The other arguments are as in `update`.

        Returns:
            A scalar, an array, and the new moments. The product of the first two is what to
            subtract from the weight. They are separate so that a caller can fuse the multiplication
            and the subtraction.
        """
        raise NotImplementedError


@dataclass
class Lars(UpdateRule):
    """Layer-wise adaptive rate scaling (arXiv:1708.03888), as in `flax.optim.LARS`."""

    beta: Array
    weight_decay: Array
    trust_coefficient: Array
    eps: Array
    nesterov: bool

    moments = ("momentum",)

    def apply(
        self,
        arithmetic: Arithmetic,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Array, Sequence[Array]]:
        if not excluded:
            weight_norm = arithmetic.norm(weight)
            gradient_norm = arithmetic.norm(gradient)
            rate = rate * _ratio_or_one(
                arithmetic.ops,
                self.trust_coefficient * weight_norm,
                gradient_norm + self.weight_decay * weight_norm + self.eps,
                applies=(weight_norm > 0) & (gradient_norm > 0),
            )
            gradient = arithmetic.add(gradient, weight, times=self.weight_decay)
        step = gradient * rate
        momentum = arithmetic.accumulate(moments[0], step, self.beta)
        if self.nesterov:
            return 1, arithmetic.add(step, momentum, times=self.beta), [momentum]
        return 1, momentum, [momentum]


@dataclass
class Lamb(UpdateRule):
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

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bounds(self.lower_bound, self.upper_bound)

    def apply(
        self,
        arithmetic: Arithmetic,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Array, Sequence[Array]]:
        ops = arithmetic.ops
        if not _is_constant(self.rescale_grad, 1):
            gradient = gradient * self.rescale_grad
        if not _is_disabled(self.clip_gradient):
            gradient = arithmetic.clip(
                gradient, _bound_or_default(ops, self.clip_gradient, default=math.inf)
            )
        mean = arithmetic.average(moments[0], gradient, self.beta1)
        variance = arithmetic.average_square(moments[1], gradient, self.beta2)
        mean_bias = variance_bias = 1
        if self.bias_correction:
            mean_bias = bias_correction(ops, self.beta1, number)
            variance_bias = bias_correction(ops, self.beta2, number)
        divisor = arithmetic.root(variance, over=variance_bias, plus=self.epsilon)
        direction = arithmetic.divide(mean, divisor, over=mean_bias)
        if not excluded:
            direction = arithmetic.add(direction, weight, times=self.weight_decay)
            rate = rate * self._trust_ratio(arithmetic, weight, direction)
        return rate, direction, [mean, variance]

    def _trust_ratio(self, arithmetic: Arithmetic, weight: Array, direction: Array) -> Array:
        ops = arithmetic.ops
        weight_norm = arithmetic.norm(weight)
        direction_norm = arithmetic.norm(direction)
        if not (_is_disabled(self.lower_bound) and _is_disabled(self.upper_bound)):
            lowest = _bound_or_default(ops, self.lower_bound, default=0.0)
            highest = _bound_or_default(ops, self.upper_bound, default=math.inf)
            weight_norm = ops.clip(weight_norm, lowest, highest)
        applies = (weight_norm > 0) & (direction_norm > 0)
        return _ratio_or_one(ops, weight_norm, direction_norm, applies=applies)


def check_bounds(lower: Array, upper: Array) -> None:
    """Raises if LAMB's bounds are crossed. An upper bound of 0 is off, and a tracer is skipped."""
    are_numbers = isinstance(lower, _PYTHON_NUMBER) and isinstance(upper, _PYTHON_NUMBER)
    if are_numbers and 0 < upper < lower:
        raise ConfigError(f"must be at most upper_bound ({upper}), got {lower}", "lower_bound")


def _is_constant(setting: Array, number: float) -> bool:
    """Returns whether a setting is statically equal to `number`. False for any framework scalar."""
    return isinstance(setting, _PYTHON_NUMBER) and setting == number


def _divide(array: Array, scalar: Array) -> Array:
    return array if _is_constant(scalar, 1) else array / scalar


def _is_disabled(setting: Array | None) -> bool:
    return setting is None or _is_constant(setting, 0)


def _bound_or_default(ops: ModuleType, setting: Array | None, *, default: float) -> Array:
    """Returns a bound's value, or `default` where it is None or 0."""
    if setting is None or isinstance(setting, _PYTHON_NUMBER):
        return setting or default
    # `optax.inject_hyperparams` gives each setting the weights' dtype, even a complex one.
    return ops.where(setting == 0, default, ops.real(setting))


def _is_complex(array: Array) -> bool:
    # The frameworks have no common test for this, but they name their dtypes alike.
    return "complex" in str(array.dtype)


def _ratio_or_one(ops: ModuleType, numerator: Array, divisor: Array, *, applies: Array) -> Array:
    """Returns a trust ratio, or 1 where it does not apply, so that zero weights can move."""
    # `where` computes both of its branches, so the one that is not chosen must not divide by 0.
    safe_divisor = ops.where(applies, divisor, 1.0)
    return ops.where(applies, numerator / safe_divisor, 1.0)


def bias_correction(ops: ModuleType, beta: Array, number: Array) -> Array:
    """Returns `1 - beta^number`, the bias of a moment that was initialized to 0."""
    if not isinstance(beta, _PYTHON_NUMBER):
        log_beta = ops.log(beta)
    elif beta == 0:
        return 1.0
    else:
        log_beta = math.log(beta)
    # With a beta of 0.999, subtracting from 1 in float32 would lose three digits.
    return -ops.expm1(number * log_beta)
