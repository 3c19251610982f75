"""optax transformations: LARS, LAMB, values that follow schedules, and a plan's optimizer."""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.optim import rules
from lingsched.optim.patterns import Exclusion
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule

__all__ = ["applied", "lamb", "lars", "observe", "optimizer", "scheduled"]

Rate = float | Callable[[Array], Array]
Tree = Any


class LayerwiseState(NamedTuple):
    """The number of updates so far, and a tree for each of the rule's moments."""

    updates: Array
    moments: tuple[Tree, ...]


class ScheduledState(NamedTuple):
    """The state of `scheduled`. `values` are those that the last update applied."""

    updates: Array
    values: dict[str, Array]
    plateaus: dict[str, Any]
    inner: Any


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

    For a weight `w` with the gradient `g` and the momentum `m`:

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
        An `optax.GradientTransformation`. Its `update` needs the weights as its third argument.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed.

    >>> weight = jnp.array([3.0, 4.0])
    >>> tx = lars(1.0, trust_coefficient=0.1)
    >>> change, state = tx.update(jnp.array([0.0, 2.0]), tx.init(weight), weight)
    >>> optax.apply_updates(weight, change).round(5).tolist()  # It moves by a tenth of its norm.
    [3.0, 3.5]
    """
    rule = rules.Lars(beta, weight_decay, trust_coefficient, eps, nesterov)
    return _layerwise(rule, learning_rate, Exclusion(exclude))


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

    For a weight `w`, with Adam's `mean` and `variance` of its gradient:

        u = mean / (sqrt(variance) + epsilon) + weight_decay * w
        ratio = clip(|w|, lower_bound, upper_bound) / |u|
        w -= learning_rate * ratio * u

    The ratio is 1 if either of its terms is 0. The moments and the norms are at least float32.

    Args:
        learning_rate: A number, or a function of the step such as an instantiated schedule.
        beta1: The decay of the mean.
        beta2: The decay of the variance.
        epsilon: Added to the root of the variance.
        lower_bound: The least that `|w|` is taken to be. None or 0 means no bound.
        upper_bound: The most that `|w|` is taken to be. None or 0 means no bound.
        bias_correction: Whether to correct the moments for having started at 0.
        weight_decay: The multiple of the weight that is added to `u`.
        rescale_grad: Multiplies the gradient first.
        clip_gradient: Then limits the size of each of its elements. None or 0 means no limit.
        exclude: One regular expression or several, searched in paths such as `dense/kernel`.
            A weight that matches gets neither decay nor the ratio.

    Returns:
        An `optax.GradientTransformation`. Its `update` needs the weights as its third argument.

    Raises:
        ConfigError: A setting is negative, a beta is 1 or more, or a pattern is malformed.

    >>> weight = jnp.array([3.0, 4.0])
    >>> tx = lamb(0.1)
    >>> change, state = tx.update(jnp.array([0.0, 2.0]), tx.init(weight), weight)
    >>> optax.apply_updates(weight, change).round(5).tolist()  # It moves by a tenth of its norm.
    [3.0, 3.5]
    """
    rule = rules.Lamb(
        *(beta1, beta2, epsilon, lower_bound, upper_bound),
        *(bias_correction, weight_decay, rescale_grad, clip_gradient),
    )
    return _layerwise(rule, learning_rate, Exclusion(exclude))


def _layerwise(rule: rules.Rule, learning_rate: Rate, exclusion: Exclusion) -> Any:
    def init(params: Tree) -> LayerwiseState:
        exclusion.warn_of_unused(jax.tree.leaves(_paths(params)))
        zeros = (jax.tree.map(jnp.zeros_like, _widened(params)) for _ in rule.moments)
        return LayerwiseState(jnp.zeros([], jnp.int32), tuple(zeros))

    def update(gradients: Tree, state: LayerwiseState, params: Tree = None) -> tuple[Tree, Any]:
        if params is None:
            raise ConfigError("LARS and LAMB need the weights: call update(grads, state, params).")
        rate = learning_rate(state.updates) if callable(learning_rate) else learning_rate
        count = optax.safe_increment(state.updates)

        def one(path: str, weight: Array, gradient: Array, *moments: Array) -> tuple[Array, ...]:
            weight, wide = _widened((weight, gradient))
            step, new = rule.update(
                *(jnp, weight, wide, moments),
                rate=jnp.asarray(rate, weight.dtype),
                number=count.astype(weight.dtype),
                excluded=exclusion.covers(path),
            )
            return -step.astype(gradient.dtype), *(m.astype(weight.dtype) for m in new)

        results = jax.tree.map(one, _paths(params), params, gradients, *state.moments)
        steps, *moments = (
            jax.tree.map(lambda _, result, i=index: result[i], params, results)
            for index in range(1 + len(rule.moments))
        )
        return steps, LayerwiseState(count, tuple(moments))

    return optax.GradientTransformation(init, update)


def scheduled(factory: Callable[..., Any], **arguments: Any) -> Any:
    """Makes any of an optax optimizer's arguments follow schedules.

    The first update uses step 0. The state holds the values last applied, which `applied` reads,
    and the state of any `DevBased`, which only `observe` changes. Whatever the weights' dtype, the
    inner optimizer works in at least float32.

    Args:
        factory: A function that gives an optax transformation, such as `optax.adamw`.
        **arguments: Its arguments. At each update, it gets the value of each instantiated schedule
            among them, and the others as they are.

    Returns:
        An `optax.GradientTransformationExtraArgs`.

    >>> from lingsched_jax import schedules
    >>> rate = schedules.DevBased.Params().Set(window=0).Instantiate()
    >>> tx = scheduled(optax.sgd, learning_rate=rate)
    >>> state = observe(rate, tx.init(1.0), metric=2.3)
    >>> step, state = tx.update(1.0, state)
    >>> float(step), float(applied(state)["learning_rate"])
    (-0.5, 0.5)
    """
    schedules = {name: s for name, s in arguments.items() if isinstance(s, BaseSchedule)}
    if any(tracker.reads_files for s in schedules.values() for _, tracker in s.Trackers()):
        warnings.warn(
            "The optimizer's state decides DevBased's factor, and its history file is not read. "
            "Call observe(), or hand the schedule itself to optax to follow the file.",
            stacklevel=2,
        )

    def at(count: Array, plateaus: dict[str, Any]) -> tuple[dict[str, Array], Any]:
        values = {
            name: _widened(s.value(count, plateaus.get(name))) for name, s in schedules.items()
        }
        return values, optax.with_extra_args_support(factory(**arguments | values))

    def init(params: Tree) -> ScheduledState:
        count = jnp.zeros([], jnp.int32)
        plateaus = {name: s.initial_state() for name, s in schedules.items() if any(s.Trackers())}
        values, inner = at(count, plateaus)
        return ScheduledState(count, values, plateaus, inner.init(_widened(params)))

    def update(
        gradients: Tree, state: ScheduledState, params: Tree = None, **extra: Any
    ) -> tuple[Tree, ScheduledState]:
        values, inner = at(state.updates, state.plateaus)
        steps, own = inner.update(_widened(gradients), state.inner, _widened(params), **extra)
        steps = jax.tree.map(lambda step, g: step.astype(jnp.result_type(g)), steps, gradients)
        return steps, ScheduledState(
            optax.safe_increment(state.updates), values, state.plateaus, own
        )

    return optax.GradientTransformationExtraArgs(init, update)


def observe(plan: Mapping[str, BaseSchedule] | BaseSchedule, state: Any, metric: Array) -> Any:
    """Gives an evaluation to any `DevBased` that an optimizer follows.

    It changes none of its arguments, and works under `jit`. See `scheduled` for an example.

    Args:
        plan: The plan; or the schedules by the names that `scheduled` was given; or, if only one
            of them has a `DevBased`, that schedule.
        state: The state of `scheduled(...)` or `optimizer(plan)`, or of a chain with one in it.
        metric: The result for the weights as they are now.

    Returns:
        The state to give to the next update.

    Raises:
        ConfigError: No part of `state` comes from `scheduled` or `optimizer`.
    """

    def advance(own: ScheduledState) -> ScheduledState:
        def one(name: str, plateau: Any) -> Any:
            schedule = plan if isinstance(plan, BaseSchedule) else plan[name]
            return schedule.observe(plateau, own.updates, metric)

        return own._replace(plateaus={name: one(name, old) for name, old in own.plateaus.items()})

    _own_states(state)
    return jax.tree.map(lambda x: advance(x) if _is_own(x) else x, state, is_leaf=_is_own)


def applied(state: Any) -> dict[str, Array]:
    """The scheduled values that the last update applied, as for a log.

    Args:
        state: The state of `scheduled(...)` or `optimizer(plan)`, or of a chain with one in it.

    Returns:
        Each schedule's value by its name, such as `learning_rate`. Before any update, they are the
        values at step 0.

    Raises:
        ConfigError: `state` holds no such optimizer, or several.
    """
    own, *others = _own_states(state)
    if others:
        raise ConfigError("holds several scheduled optimizers. Pass the part of one", "state")
    return own.values


def optimizer(plan: Plan) -> Any:
    """Builds the optimizer that a plan describes, as an optax transformation.

    It follows the plan's schedules, and clips, accumulates and excludes weights from decay as the
    plan says. Call `update(gradients, state, weights)` once a batch: while it accumulates, the
    change that it gives is zero. `applied` and `observe` take its state.

    Args:
        plan: An instantiated plan with an `optimizer` section.

    Returns:
        An `optax.GradientTransformation`.

    Raises:
        ConfigError: The plan has no `optimizer` section.

    >>> from lingsched import schedule
    >>> warmup = schedule.Linear.Params().Set(start=(0, 0.25), limit=(100, 1.0))
    >>> p = Plan.Params().Set(schedules={"learning_rate": warmup}, optimizer={"name": "sgd"})
    >>> tx = optimizer(p.Instantiate())
    >>> weights = {"kernel": 1.0}
    >>> change, state = tx.update({"kernel": 2.0}, tx.init(weights), weights)
    >>> float(change["kernel"])
    -0.5
    """
    settings = plan.require_optimizer()
    build = functools.partial(_build, settings.name, settings.exclusion)
    if settings.name in ("lars", "lamb"):
        arguments = settings.arguments()
    else:
        decay = "decay" if settings.name == "rmsprop" else "rho"
        arguments = settings.arguments(beta1="b1", beta2="b2", epsilon="eps", rho=decay)
    spellings = dict(zip(settings.values, arguments, strict=True))

    def factory(**values: Any) -> Any:
        clip = [optax.clip_by_global_norm(settings.clip_norm)] if settings.clip_norm else []
        return optax.chain(*clip, build(**{spellings[name]: v for name, v in values.items()}))

    tx = scheduled(factory, **settings.values)
    if settings.accumulate == 1:
        return tx
    return optax.MultiSteps(tx, settings.accumulate).gradient_transformation()


def _build(name: str, exclusion: Exclusion, **arguments: Any) -> Any:
    if name in ("lars", "lamb"):
        return (lars if name == "lars" else lamb)(**arguments, exclude=exclusion.patterns)

    def init(params: Tree) -> Any:
        exclusion.warn_of_unused(jax.tree.leaves(_paths(params)))
        return tx.init(params)

    def decays(params: Tree) -> Tree:
        return jax.tree.map(lambda path: not exclusion.covers(path), _paths(params))

    def is_off(value: Any) -> bool:
        return isinstance(value, int | float) and not value

    if is_off(arguments.get("momentum")):
        arguments["momentum"] = None
    if name == "rmsprop":
        arguments["eps_in_sqrt"] = False
    decay = arguments.pop("weight_decay")
    if name == "adamw":
        tx = optax.adamw(**arguments, weight_decay=decay, mask=decays)
    else:
        penalty = optax.identity() if is_off(decay) else optax.add_decayed_weights(decay, decays)
        tx = optax.chain(penalty, getattr(optax, name)(**arguments))
    return optax.GradientTransformation(init, tx.update)


def _is_own(node: Any) -> bool:
    return isinstance(node, ScheduledState)


def _own_states(state: Any) -> list[ScheduledState]:
    if found := list(filter(_is_own, jax.tree.leaves(state, is_leaf=_is_own))):
        return found
    raise ConfigError("must come from scheduled(...) or optimizer(plan)", "state")


def _widened(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, jnp.float32)), tree)


def _paths(tree: Tree) -> Tree:
    def name(path: Any, _: Any) -> str:
        return str(jax.tree_util.keystr(path, simple=True, separator="/"))

    return jax.tree_util.tree_map_with_path(name, tree)
