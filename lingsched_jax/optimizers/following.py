"""Values that follow schedules: the count of updates, what was applied, and `DevBased`'s state."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.schedule import BaseSchedule
from lingsched_jax.optimizers import nnx
from lingsched_jax.optimizers.trees import Tree, widened


class ScheduledState(NamedTuple):
    """The state of `scheduled`. `values` are those that the last update applied."""

    updates: Array
    values: dict[str, Array]
    plateaus: dict[str, Any]
    inner: Any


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
    return follow(schedules, lambda step, values: factory(**arguments | values))


def follow(
    schedules: Mapping[str, BaseSchedule], build: Callable[[Array, dict[str, Array]], Any]
) -> Any:
    """The transformation that `build` makes anew from each step and the `schedules`' values."""
    if any(tracker.reads_files for s in schedules.values() for _, tracker in s.Trackers()):
        warnings.warn(
            "The optimizer's state decides DevBased's factor, and its history file is not read. "
            "Call observe(), or hand the schedule itself to optax to follow the file.",
            stacklevel=3,
        )

    def at(count: Array, plateaus: dict[str, Any]) -> tuple[dict[str, Array], Any]:
        values = {
            name: widened(s.value(count, plateaus.get(name))) for name, s in schedules.items()
        }
        return values, optax.with_extra_args_support(build(count, values))

    def init(params: Tree) -> ScheduledState:
        count = jnp.zeros([], jnp.int32)
        plateaus = {name: s.initial_state() for name, s in schedules.items() if any(s.Trackers())}
        values, inner = at(count, plateaus)
        return ScheduledState(count, values, plateaus, inner.init(widened(params)))

    def update(
        gradients: Tree, state: ScheduledState, params: Tree = None, **extra: Any
    ) -> tuple[Tree, ScheduledState]:
        values, inner = at(state.updates, state.plateaus)
        steps, own = inner.update(widened(gradients), state.inner, widened(params), **extra)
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
            It may be the `opt_state` of an `nnx.Optimizer`.
        metric: The result for the weights as they are now.

    Returns:
        The state to give to the next update.

    Raises:
        ConfigError: No part of `state` comes from `scheduled` or `optimizer`; or `plan` is one
            schedule, and `state` has several with a `DevBased`.
    """

    def advance(node: Any) -> Any:
        if not _is_own(node):
            return node
        step = nnx.unwrapped(node.updates)
        plateaus = {}
        for name, plateau in nnx.unwrapped(node.plateaus).items():
            schedule = plan if isinstance(plan, BaseSchedule) else plan[name]
            plateaus[name] = schedule.observe(plateau, step, metric)
        # An `nnx.Optimizer` writes each later state into the wrappers, so they must stay.
        return node._replace(plateaus=nnx.wrapped_like(node.plateaus, plateaus))

    names = {name for own in _own_states(state) for name in own.plateaus}
    if isinstance(plan, BaseSchedule) and len(names) > 1:
        raise ConfigError(
            f"is one schedule, but each of {', '.join(sorted(names))} has a DevBased. "
            "Pass the plan, or the schedules by these names",
            "plan",
        )
    return jax.tree.map(advance, state, is_leaf=_is_own)


def applied(state: Any) -> dict[str, Array]:
    """The scheduled values that the last update applied, as for a log.

    Args:
        state: The state of `scheduled(...)` or `optimizer(plan)`, or of a chain with one in it.

    Returns:
        Each schedule's value by its name, such as `learning_rate`. For `optimizer(plan)`, that is
        its name in the plan, and the value is the one before any group's scale. Before any update,
        they are the values at step 0.

    Raises:
        ConfigError: `state` holds no such optimizer, or several.
    """
    found = _own_states(state)
    if len(found) > 1:
        raise ConfigError("holds several scheduled optimizers. Pass the part of one", "state")
    values = found[0].values
    # The next update of an `nnx.Optimizer` overwrites its wrappers, so a log needs new ones.
    copies: dict[str, Array] = nnx.wrapped_like(values, nnx.unwrapped(values))
    return copies


def _is_own(node: Any) -> bool:
    return isinstance(node, ScheduledState)


def _own_states(state: Any) -> list[ScheduledState]:
    found = [node for node in jax.tree.leaves(state, is_leaf=_is_own) if _is_own(node)]
    if not found:
        raise ConfigError("must come from scheduled(...) or optimizer(plan)", "state")
    return found
