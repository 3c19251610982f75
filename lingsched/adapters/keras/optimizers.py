"""The Keras optimizer for each name in a plan. Stored files refer to these class names.

Keras's own classes supply the settings and the variables. The formulas are those of PyTorch and
optax, which Keras's differ from.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras
from keras import ops

from lingsched.adapters.keras import backend, migration
from lingsched.adapters.keras.schedules import register
from lingsched.adapters.keras.updates import DecoupledDecay, L2Penalty, SingleGroupOptimizer
from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import Optimizer, rules
from lingsched.optim.settings import Settings


class _Momentum(SingleGroupOptimizer):
    """`m = momentum * m + g`. Keras's own SGD adds the rate times `g`, so a new rate lags."""

    def _direction(self, gradient: Array, variable: Any) -> Array:
        if not self.momentum:
            return gradient
        momentum = self._accumulate(self.moments_of(variable)[0], gradient, self.momentum)
        return gradient + self.momentum * momentum if self.nesterov else momentum

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        return rate * self._direction(gradient, variable)


class _Adam(SingleGroupOptimizer):
    """`mean / (sqrt(variance) + epsilon)`. Keras's own adds `epsilon` before bias correction."""

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        first, second = self.moments_of(variable)
        mean = self._average(first, gradient, self.beta_1)
        variance = self._average(second, ops.square(gradient), self.beta_2)
        number = ops.cast(self.iterations + 1, first.dtype)
        # The corrections are applied to the scalars, which saves two passes over the weight.
        root_bias = ops.sqrt(rules.bias_correction(ops, self.beta_2, number))
        rate = rate * root_bias / rules.bias_correction(ops, self.beta_1, number)
        return rate * mean / (ops.sqrt(variance) + self.epsilon * root_bias)


class _Adadelta(SingleGroupOptimizer):
    """The formula of Keras's own, which would compute it in the weight's dtype."""

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        of_gradients, of_directions = self.moments_of(variable)
        mean_square = self._average(of_gradients, ops.square(gradient), self.rho)
        size = ops.sqrt(ops.convert_to_tensor(of_directions) + self.epsilon)
        direction = size * gradient / ops.sqrt(mean_square + self.epsilon)
        self._average(of_directions, ops.square(direction), self.rho)
        return rate * direction


class _RMSprop(SingleGroupOptimizer):
    """`g / (sqrt(mean square) + epsilon)`. Keras's own has `epsilon` inside the root."""

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        moments = self.moments_of(variable)
        mean_square = self._average(moments[0], ops.square(gradient), self.rho)
        step = rate * gradient / (ops.sqrt(mean_square) + self.epsilon)
        return self._accumulate(moments[1], step, self.momentum) if self.momentum else step


@register
class SGD(L2Penalty, _Momentum, keras.optimizers.SGD):
    """SGD, with an L2 penalty."""

    def update_step(self, gradient: Array, variable: Any, learning_rate: Array) -> None:
        if self.momentum or self.l2 or backend.is_16_bit(variable):
            super().update_step(gradient, variable, learning_rate)
        else:
            # This leaves an embedding's gradient sparse, so only the rows in the batch are visited.
            keras.optimizers.SGD.update_step(self, gradient, variable, learning_rate)

    def _sgd_momenta(self) -> list[migration.Momentum]:
        if not (self.built and self.momentum):
            return []
        schedule = self.followed().get("learning_rate")
        return [
            migration.Momentum(path, momentum, schedule, scale=1.0)
            for path, momentum in zip(self._paths.current(), self.momentums, strict=False)
            if momentum is not None
        ]


@register
class Adam(L2Penalty, _Adam, keras.optimizers.Adam):
    """Adam, with an L2 penalty."""


@register
class AdamW(DecoupledDecay, _Adam, keras.optimizers.AdamW):
    """Adam, with decoupled decay."""


@register
class Adadelta(L2Penalty, _Adadelta, keras.optimizers.Adadelta):
    """Adadelta, with an L2 penalty."""


@register
class RMSprop(L2Penalty, _RMSprop, keras.optimizers.RMSprop):
    """RMSprop, with an L2 penalty."""


class Muon(DecoupledDecay, _Momentum, keras.optimizers.Muon):
    """Keras's Muon, at the original scale. It is always used inside `Grouped`, which checks shapes.

    Its momentum lacks the factor `1 - momentum`, which orthogonalising would remove anyway.
    """

    def __init__(self, learning_rate: Any, **more: Any) -> None:
        # Versions without this method assume (fan_out, fan_in) matrices, which Keras's are not,
        # and fail on TensorFlow.
        if not hasattr(getattr(keras.optimizers, "Muon", None), "lr_adjust"):
            raise ConfigError(
                f"is muon, which needs Keras 3.13 or later, but this is {keras.__version__}. "
                "Upgrade Keras, or name another optimizer",
                "name",
            )
        # By default it would use AdamW for any matrix with "embedding" in its path.
        super().__init__(learning_rate, exclude_embeddings=False, rms_rate=None, **more)

    def _direction(self, gradient: Array, variable: Any) -> Array:
        fan_in, fan_out = variable.shape
        momentum = super()._direction(gradient, variable)
        orthogonal = self.zeropower_via_newtonschulz5(momentum, self.ns_steps)
        return orthogonal * math.sqrt(max(1, fan_out / fan_in))


class _Layerwise(SingleGroupOptimizer):
    def __init__(self, rule: Any, learning_rate: Any, **more: Any) -> None:
        super().__init__(learning_rate, **more)
        self._rule = rule

    def build(self, variables: Sequence[Any]) -> None:
        """Creates the moments of the weights in `variables`. Keras calls it before any update."""
        if not self.built:
            super().build(variables)
            self.add_optimizer_variables(variables, list(self._rule.moments))

    def _step(self, gradient: Array, variable: Any, rate: Array) -> Array:
        moments = self.moments_of(variable)
        step, new_moments = self._rule.update(
            ops,
            backend.to_dense_float32(variable),
            gradient,
            [ops.convert_to_tensor(moment) for moment in moments],
            rate=rate,
            number=ops.cast(self.iterations + 1, moments[0].dtype),
            excluded=self._is_excluded(variable),
        )
        for moment, value in zip(moments, new_moments, strict=True):
            self.assign(moment, value)
        return step

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dataclasses.asdict(self._rule)


@register
class LARS(_Layerwise):
    """Layer-wise adaptive rate scaling (arXiv:1708.03888), as in `flax.optim.LARS`.

    For a weight `w` with the gradient `g` and the momentum `m`::

        ratio = trust_coefficient * |w| / (|g| + weight_decay * |w| + eps)
        step = learning_rate * ratio * (g + weight_decay * w)
        m = beta * m + step
        w -= m

    The ratio is 1 if either norm is 0. The momentum and the norms are at least float32.

    Args:
        learning_rate: A number, an instantiated schedule, or one of Keras's schedules.
        beta: The decay of the momentum.
        weight_decay: The multiple of the weight that is added to its gradient.
        trust_coefficient: Scales the ratio.
        eps: Added to the ratio's divisor.
        nesterov: Whether to subtract `step + beta * m` in place of `m`.
        exclude: One regular expression or several, searched in paths such as `dense/kernel`.
            A weight that matches gets neither decay nor the ratio.
        **more: The arguments of any Keras optimizer, such as `gradient_accumulation_steps`.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed.

    >>> weight = keras.Variable([3.0, 4.0])
    >>> _ = LARS(1.0, trust_coefficient=0.1).apply([ops.array([0.0, 2.0])], [weight])
    >>> weight.numpy().tolist()  # It has moved by a tenth of its norm.
    [3.0, 3.5]
    """

    def __init__(
        self,
        learning_rate: Any,
        beta: float = 0.9,
        weight_decay: float = 0.0,
        trust_coefficient: float = 0.001,
        eps: float = 0.0,
        nesterov: bool = False,
        exclude: str | Iterable[str] = (),
        **more: Any,
    ) -> None:
        rule = rules.Lars(beta, weight_decay, trust_coefficient, eps, nesterov)
        super().__init__(rule, learning_rate, exclude=exclude, **more)


@register
class LAMB(_Layerwise):
    """Layer-wise adaptive moments (arXiv:1904.00962), as in MXNet.

    For a weight `w`, with Adam's `mean` and `variance` of its gradient::

        u = mean / (sqrt(variance) + epsilon) + weight_decay * w
        ratio = clip(|w|, lower_bound, upper_bound) / |u|
        w -= learning_rate * ratio * u

    The ratio is 1 if either of its terms is 0. The moments and the norms are at least float32.

    Args:
        learning_rate: A number, an instantiated schedule, or one of Keras's schedules.
        beta1: The decay of the first moment.
        beta2: The decay of the second moment.
        epsilon: Added to the root of the variance.
        lower_bound: The lower clamp on `|w|`. None or 0 means no bound.
        upper_bound: The upper clamp on `|w|`. None or 0 means no bound.
        bias_correction: Whether to correct the moments for having started at 0.
        weight_decay: The multiple of the weight that is added to `u`.
        rescale_grad: Multiplies the gradient first.
        clip_gradient: Then clips each element's magnitude. None or 0 means no limit.
        exclude: One regular expression or several, searched in paths such as `dense/kernel`.
            A weight that matches gets neither decay nor the ratio.
        **more: The arguments of any Keras optimizer, such as `gradient_accumulation_steps`.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed;
            or `lower_bound` is above `upper_bound`.

    >>> weight = keras.Variable([3.0, 4.0])
    >>> _ = LAMB(0.1).apply([ops.array([0.0, 2.0])], [weight])
    >>> weight.numpy().round(5).tolist()  # It has moved by a tenth of its norm.
    [3.0, 3.5]
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        weight_decay: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        exclude: str | Iterable[str] = (),
        **more: Any,
    ) -> None:
        rule = rules.Lamb(
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            lower_bound=lower_bound,
            upper_bound=upper_bound,
            bias_correction=bias_correction,
            weight_decay=weight_decay,
            rescale_grad=rescale_grad,
            clip_gradient=clip_gradient,
        )
        super().__init__(rule, learning_rate, exclude=exclude, **more)


_CLASSES = {
    "sgd": SGD,
    "adam": Adam,
    "adamw": AdamW,
    "adadelta": Adadelta,
    "rmsprop": RMSprop,
    "lars": LARS,
    "lamb": LAMB,
    "muon": Muon,
}


def from_settings(settings: Settings, **more: Any) -> Any:
    """Builds the optimizer of a section or a group, with `more` of Keras's arguments."""
    cls = _CLASSES[settings.name]
    renames: dict[str, str] = {}
    if issubclass(cls, keras.optimizers.Adam):
        renames.update(beta1="beta_1", beta2="beta_2")
    if issubclass(cls, L2Penalty):
        renames.update(weight_decay="l2")
    arguments = settings.arguments(**renames)
    if cls is SGD:
        arguments["momentum"] = float(arguments["momentum"])  # Keras refuses an integer 0.
    return cls(**arguments, exclude=settings.exclusion.patterns, **more)


def clipping_and_accumulation(section: Optimizer) -> dict[str, Any]:
    """Returns the settings that apply to all weights together, as Keras's arguments."""
    return {
        "global_clipnorm": section.clip_norm or None,
        "gradient_accumulation_steps": section.accumulate if section.accumulate > 1 else None,
    }
