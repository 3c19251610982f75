"""The LARS and LAMB rules, for one weight at a time, and which weights they leave out.

`ops` is `jax.numpy`, `keras.ops` or `torch`, which agree on the few functions used here.
"""

import math
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from lingsched.backends import Array
from lingsched.errors import ConfigError, InvalidValueError, brief, under


class Rule:
    """Settings, each a number or a framework's scalar, and the update that they define."""

    moments: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            top = 1 if name.startswith("beta") else math.inf
            if isinstance(value, int | float) and not 0 <= value < top:
                raise ConfigError(f"must be at least 0 and below {top}, got {value}", name)

    def update(
        self,
        ops: Any,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Sequence[Array]]:
        """What to subtract from the weight, and the new moments.

        All arrays are at least float32. `number` counts updates from 1. An excluded weight gets
        neither decay nor the trust ratio.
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
        ops: Any,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Sequence[Array]]:
        if not excluded:
            size, pull = _norm(ops, weight), _norm(ops, gradient)
            divisor = pull + self.weight_decay * size + self.eps
            rate = rate * _ratio(ops, self.trust_coefficient * size, divisor, size, pull)
            gradient = gradient + self.weight_decay * weight
        step = rate * gradient
        momentum = self.beta * moments[0] + step
        return step + self.beta * momentum if self.nesterov else momentum, [momentum]


@dataclass
class Lamb(Rule):
    """Layer-wise adaptive moments (arXiv:1904.00962), as in MXNet. A bound or clip of 0 is off."""

    beta1: Array
    beta2: Array
    epsilon: Array
    lower_bound: float | None = None
    upper_bound: float | None = None
    bias_correction: bool = True
    weight_decay: Array = 0
    rescale_grad: Array = 1
    clip_gradient: float | None = None

    moments = ("mean", "variance")

    def update(
        self,
        ops: Any,
        weight: Array,
        gradient: Array,
        moments: Sequence[Array],
        *,
        rate: Array,
        number: Array,
        excluded: bool,
    ) -> tuple[Array, Sequence[Array]]:
        gradient = gradient * self.rescale_grad
        if self.clip_gradient:
            gradient = ops.clip(gradient, -self.clip_gradient, self.clip_gradient)
        mean = self.beta1 * moments[0] + (1 - self.beta1) * gradient
        variance = self.beta2 * moments[1] + (1 - self.beta2) * gradient * gradient
        first, second = mean, variance
        if self.bias_correction:
            first = mean / _weight_seen(ops, self.beta1, number)
            second = variance / _weight_seen(ops, self.beta2, number)
        direction = first / (ops.sqrt(second) + self.epsilon)
        if not excluded:
            direction = direction + self.weight_decay * weight
            size, pull = _norm(ops, weight), _norm(ops, direction)
            if self.lower_bound or self.upper_bound:
                size = ops.clip(size, self.lower_bound or 0.0, self.upper_bound or math.inf)
            rate = rate * _ratio(ops, size, pull, size, pull)
        return rate * direction, [mean, variance]


def _norm(ops: Any, x: Array) -> Array:
    return ops.sqrt(ops.sum(x * x))


def _ratio(ops: Any, top: Array, bottom: Array, size: Array, pull: Array) -> Array:
    """`top / bottom`, or 1 if either norm is 0, so that weights which start at zero move."""
    usable = (size > 0) & (pull > 0)
    return ops.where(usable, top / ops.where(usable, bottom, 1.0), 1.0)


def _weight_seen(ops: Any, beta: Array, number: Array) -> Array:
    """`1 - beta^number`. Subtracting in float32 would lose three digits of it."""
    if not isinstance(beta, int | float):
        return -ops.expm1(number * ops.log(beta))
    return -ops.expm1(number * math.log(beta)) if beta else 1.0


class Exclusion:
    """Regular expressions, searched in the paths of weights."""

    def __init__(self, patterns: str | Iterable[str] | None) -> None:
        self.patterns = [patterns] if isinstance(patterns, str) else list(patterns or ())
        for index, pattern in enumerate(self.patterns):
            try:
                re.compile(pattern)
            except (re.error, TypeError, OverflowError, RecursionError) as error:
                with under(f"exclude[{index}]"):
                    raise InvalidValueError("a regular expression", pattern, str(error)) from None

    def covers(self, path: str) -> bool:
        """Whether a pattern is found in `path`."""
        return any(_found(pattern, path) for pattern in self.patterns)

    def warn_of_unused(self, paths: Sequence[str]) -> None:
        """Warns of each pattern that is found in none of a model's paths."""
        for pattern in self.patterns:
            if not any(_found(pattern, path) for path in paths):
                message = f"exclude: {pattern!r} matches no weight. They are {brief(list(paths))}."
                warnings.warn(message, stacklevel=3)


def _found(pattern: str, path: str) -> bool:
    """PyTorch joins a path with dots, and a config may be shared with frameworks that use `/`."""
    return bool(re.search(pattern, path) or re.search(pattern, path.replace(".", "/")))
