"""LARS and LAMB as optax transformations."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import rules
from lingsched.optim.patterns import Exclusion
from lingsched_jax.optimizers import trees
from lingsched_jax.optimizers.trees import Tree

Rate = float | Callable[[Array], Array]


class LayerwiseState(NamedTuple):
    """The number of updates so far, and a tree for each of the rule's moments."""

    updates: Array
    moments: tuple[Tree, ...]


def lars(
    learning_rate: Rate,
    beta: float = 0.9,
    weight_decay: float = 0.0,
    trust_coefficient: float = 0.001,
    eps: float = 0.0,
    nesterov: bool = False,
    exclude: str | Iterable[str] = (),
) -> Any:
    """Layer-wise adaptive rate scaling (arXiv:1708.03888), as in `flax.optim.LARS`.

    For a weight `w` with the gradient `g` and the momentum `m`::

        ratio = trust_coefficient * |w| / (|g| + weight_decay * |w| + eps)
        step = learning_rate * ratio * (g + weight_decay * w)
        m = beta * m + step
        w -= m

    The ratio is 1 if either norm is 0. The momentum and the norms are at least float32.

    Args:
        learning_rate: A number, or a function of the step such as an instantiated schedule.
        beta: The decay of the momentum.
        weight_decay: The multiple of the weight that is added to its gradient.
        trust_coefficient: Scales the ratio.
        eps: Added to the ratio's divisor.
        nesterov: Whether to subtract `step + beta * m` in place of `m`.
        exclude: One regular expression or several, searched in paths such as `dense/kernel`.
            A weight that matches gets neither decay nor the ratio.

    Returns:
        An `optax.GradientTransformationExtraArgs`. Its `update` needs the weights as its third
        argument, and ignores any keywords after them.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed.

    >>> weight = jnp.array([3.0, 4.0])
    >>> tx = lars(1.0, trust_coefficient=0.1)
    >>> change, state = tx.update(jnp.array([0.0, 2.0]), tx.init(weight), weight)
    >>> optax.apply_updates(weight, change).round(5).tolist()  # It moves by a tenth of its norm.
    [3.0, 3.5]
    """
    rule = rules.Lars(beta, weight_decay, trust_coefficient, eps, nesterov)
    return _from_rule_and_patterns(rule, learning_rate, Exclusion(exclude))


def lamb(
    learning_rate: Rate = 0.001,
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
) -> Any:
    """Layer-wise adaptive moments (arXiv:1904.00962), as in MXNet.

    For a weight `w`, with Adam's `mean` and `variance` of its gradient::

        u = mean / (sqrt(variance) + epsilon) + weight_decay * w
        ratio = clip(|w|, lower_bound, upper_bound) / |u|
        w -= learning_rate * ratio * u

    The ratio is 1 if either of its terms is 0. The moments and the norms are at least float32.

    Args:
        learning_rate: A number, or a function of the step such as an instantiated schedule.
        beta1: The decay of the first moment.
        beta2: The decay of the second moment.
        epsilon: Added to the root of the variance.
        lower_bound: The lower clamp on `|w|`. None or 0 means no bound.
        upper_bound: The upper clamp on `|w|`. None or 0 means no bound.
        bias_correction: Whether to correct the moments for having started at 0.
        weight_decay: The multiple of the weight that is added to `u`.
        rescale_grad: Multiplies the gradient first.
        clip_gradient: Then limits the magnitude of each of its elements. None or 0 means no limit.
        exclude: One regular expression or several, searched in paths such as `dense/kernel`.
            A weight that matches gets neither decay nor the ratio.

    Returns:
        An `optax.GradientTransformationExtraArgs`. Its `update` needs the weights as its third
        argument, and ignores any keywords after them.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed.

    >>> weight = jnp.array([3.0, 4.0])
    >>> tx = lamb(0.1)
    >>> change, state = tx.update(jnp.array([0.0, 2.0]), tx.init(weight), weight)
    >>> optax.apply_updates(weight, change).round(5).tolist()  # It moves by a tenth of its norm.
    [3.0, 3.5]
    """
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
    return _from_rule_and_patterns(rule, learning_rate, Exclusion(exclude))


def _from_rule_and_patterns(
    rule: rules.UpdateRule, learning_rate: Rate, exclusion: Exclusion
) -> Any:
    """Like `from_rule`, but finds the excluded weights by matching their paths."""

    def for_tree(tree: Tree) -> Any:
        excluded = [exclusion.covers(path) for path in trees.paths(tree)]
        return from_rule(rule, learning_rate, excluded)

    def init(params: Tree) -> Any:
        trees.reject_value_suffix(exclusion, params)
        exclusion.warn_of_unused(trees.paths(params))
        return for_tree(params).init(params)

    def update(gradients: Tree, state: Any, params: Tree = None, **extra: Any) -> Any:
        return for_tree(gradients).update(gradients, state, params)

    return optax.GradientTransformationExtraArgs(init, update)


def from_rule(rule: rules.UpdateRule, learning_rate: Rate, excluded: Sequence[bool]) -> Any:
    """Wraps a rule as a transformation. `excluded` has a flag for each leaf, in order."""

    def init(params: Tree) -> LayerwiseState:
        zeros = [jax.tree.map(jnp.zeros_like, trees.upcast(params)) for _ in rule.moments]
        return LayerwiseState(jnp.zeros([], jnp.int32), tuple(zeros))

    def update(gradients: Tree, state: LayerwiseState, params: Tree = None) -> tuple[Tree, Any]:
        if params is None:
            raise ConfigError("LARS and LAMB need the weights: call update(grads, state, params).")
        rate = learning_rate(state.updates) if callable(learning_rate) else learning_rate
        count = optax.safe_increment(state.updates)

        def update_leaf(
            is_excluded: bool, weight: Array, gradient: Array, *moments: Array
        ) -> list[Array]:
            weight = trees.upcast(weight)
            real_dtype = jnp.finfo(weight.dtype).dtype  # The component dtype, if it is complex.
            step, new_moments = rule.update(
                jnp,
                weight,
                trees.upcast(gradient),
                moments,
                rate=jnp.asarray(rate, real_dtype),
                number=count.astype(real_dtype),
                excluded=is_excluded,
            )
            change = -step.astype(jnp.result_type(gradient))
            return [change] + [moment.astype(weight.dtype) for moment in new_moments]

        flags = trees.unflatten_like(params, excluded)
        results = jax.tree.map(update_leaf, flags, params, gradients, *state.moments)

        def column(index: int) -> Tree:
            return jax.tree.map(lambda _, result: result[index], params, results)

        moments = [column(1 + index) for index in range(len(rule.moments))]
        return column(0), LayerwiseState(count, tuple(moments))

    return optax.GradientTransformation(init, update)
