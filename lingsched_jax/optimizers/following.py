"""Scheduled hyperparameters for optax: the step count, applied values and `DevBased` state."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from lingsched.backends import Array
from lingsched.errors import ConfigError
from lingsched.schedule import BaseSchedule
from lingsched_jax.optimizers.history_files import file_reader
from lingsched_jax.optimizers.trees import Tree, unwrap_variables, upcast, wrap_like


class ScheduledState(NamedTuple):
    """The state of `scheduled`. `values` are those that the last update applied."""

    updates: Array
    values: dict[str, Array]
    plateaus: dict[str, Any]
    inner: Any


def scheduled(factory: Callable[..., Any], **arguments: Any) -> Any:
    """Makes any of an optax optimizer's arguments follow schedules.

    The first update uses step 0. The state holds the values last applied, which `applied` reads,
    and the state of any `DevBased`, which `observe` and its history file change. Whatever the
    weights' dtype, the inner optimizer works in at least float32.

    Args:
        factory: A function that returns an optax transformation, such as `optax.adamw`.
        **arguments: Its arguments. At each update, it gets the value of each instantiated schedule
            among them, and the other arguments unchanged.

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
    """Returns a transformation that calls `build` with each step and the schedules' values."""
    readers = {name: file_reader(s) for name, s in schedules.items() if any(s.Trackers())}

    def build_inner(count: Array, plateaus: dict[str, Any]) -> tuple[dict[str, Array], Any]:
        values = {name: upcast(s.value(count, plateaus.get(name))) for name, s in schedules.items()}
        return values, optax.with_extra_args_support(build(count, values))

    def init(params: Tree) -> ScheduledState:
        count = jnp.zeros([], jnp.int32)
        plateaus = {name: schedules[name].initial_state() for name in readers}
        values, inner = build_inner(count, plateaus)
        return ScheduledState(count, values, plateaus, inner.init(upcast(params)))

    def update(
        gradients: Tree, state: ScheduledState, params: Tree = None, **extra: Any
    ) -> tuple[Tree, ScheduledState]:
        plateaus = {name: readers[name](p, state.updates) for name, p in state.plateaus.items()}
        values, inner = build_inner(state.updates, plateaus)
        changes, inner_state = inner.update(upcast(gradients), state.inner, upcast(params), **extra)
        changes = jax.tree.map(lambda c, g: c.astype(jnp.result_type(g)), changes, gradients)
        return changes, ScheduledState(
            optax.safe_increment(state.updates), values, plateaus, inner_state
        )

    return optax.GradientTransformationExtraArgs(init, update)


def observe(plan: Mapping[str, BaseSchedule] | BaseSchedule, state: Any, metric: Array) -> Any:
    """Passes an evaluation to any `DevBased` that an optimizer follows.

    It is pure, and works under `jit`. See `scheduled` for an example.

    Args:
        plan: The plan; or the schedules by the names that `scheduled` was given; or, if only one
            of them has a `DevBased`, that schedule.
        state: The state of `scheduled(...)` or `optimizer(plan)`, or of a chain with one in it.
            It may be the `opt_state` of an `nnx.Optimizer`.
        metric: The metric for the current weights.

    Returns:
        The state to pass to the next update.

    Raises:
        ConfigError: No part of `state` comes from `scheduled` or `optimizer`; or `plan` is one
            schedule, and `state` has several with a `DevBased`.
    """

    def advance(node: Any) -> Any:
        if not _is_scheduled_state(node):
            return node
        step = unwrap_variables(node.updates)
        plateaus = {}
        for name, plateau in unwrap_variables(node.plateaus).items():
            schedule = plan if isinstance(plan, BaseSchedule) else plan[name]
            plateaus[name] = schedule.observe(plateau, step, metric)
        # An `nnx.Optimizer` writes each later state into the wrappers, so they must be preserved.
        return node._replace(plateaus=wrap_like(node.plateaus, plateaus))

    names = {name for node in _find_scheduled_states(state) for name in node.plateaus}
    if isinstance(plan, BaseSchedule) and len(names) > 1:
        raise ConfigError(
            f"is one schedule, but each of {', '.join(sorted(names))} has a DevBased. "
            "Pass the plan, or the schedules by these names",
            "plan",
        )
    return jax.tree.map(advance, state, is_leaf=_is_scheduled_state)


def applied(state: Any) -> dict[str, Array]:
    """Returns the scheduled values that the last update applied, for logging.

    Args:
        state: The state of `scheduled(...)` or `optimizer(plan)`, or of a chain with one in it.

    Returns:
        Each schedule's value by its name, such as `learning_rate`. For `optimizer(plan)`, that is
        its name in the plan, and the value is the one before any group's scale. Before any update,
        they are the values at step 0.

    Raises:
        ConfigError: `state` holds no such optimizer, or several.
    """
    found = _find_scheduled_states(state)
    if len(found) > 1:
        raise ConfigError("has several scheduled optimizers. Pass the state of one", "state")
    values = found[0].values
    # The next update of an `nnx.Optimizer` overwrites its wrappers, so a log needs copies.
    copies: dict[str, Array] = wrap_like(values, unwrap_variables(values))
    return copies


def _is_scheduled_state(node: Any) -> bool:
    return isinstance(node, ScheduledState)


def _find_scheduled_states(state: Any) -> list[ScheduledState]:
    found = [
        node
        for node in jax.tree.leaves(state, is_leaf=_is_scheduled_state)
        if _is_scheduled_state(node)
    ]
    if not found:
        raise ConfigError("must come from scheduled(...) or optimizer(plan)", "state")
    return found
