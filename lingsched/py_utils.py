"""The part of Lingvo's `py_utils` that schedules use."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from lingsched import backends
from lingsched.backends import Array, Backend
from lingsched.errors import ConfigError, import_extra

__all__ = ["GetGlobalStep", "GetOrCreateGlobalStepVar", "GlobalStepContext", "PiecewiseConstant"]

# Real Lingvo is only ever looked up in `sys.modules`. If it is not there, it has no context.
_LINGVO_PY_UTILS = "lingvo.core.py_utils"


@dataclass(eq=False)
class _StepContext:
    """One `GlobalStepContext` that has been entered.

    Attributes:
        step: The step that it was given.
        is_outside_trace: Whether it was entered outside any `tf.function`.
        lingvo_stack: If Lingvo is imported, its stack of steps for this thread, which has this one.
        lingvo_depth: How many of Lingvo's own contexts were around it.
    """

    step: Any
    is_outside_trace: bool
    lingvo_stack: list[Any] | None = None
    lingvo_depth: int = 0


_innermost: ContextVar[_StepContext | None] = ContextVar("global_step", default=None)
_active_contexts: set[_StepContext] = set()


@contextmanager
def GlobalStepContext(global_step_tensor: Any) -> Iterator[None]:
    """Sets the step that a schedule's `Value()` reads, in this thread or asyncio task.

    Contexts nest, and the innermost applies. A `tf.function` that was traced inside one reads the
    step of the context around each call. If real Lingvo is imported, its contexts nest with these.

    >>> with GlobalStepContext(1000):
    ...     GetGlobalStep()
    1000

    Args:
        global_step_tensor: A number, a tensor or a variable. None hides the step of an outer
            context, and TensorFlow's global step.
    """
    # A program that has not imported TensorFlow cannot be tracing, so the import is avoided.
    tf = sys.modules.get("tensorflow")
    is_outside_trace = tf is None or not tf.inside_function()
    context = _StepContext(global_step_tensor, is_outside_trace)
    # A subclass's `Value` may ask Lingvo for the step, and must get the one that its parent set.
    lingvo = sys.modules.get(_LINGVO_PY_UTILS)
    if lingvo is not None:
        context.lingvo_depth = _lingvo_depth(lingvo)
        context.lingvo_stack = lingvo._GLOBAL_STEP_STACK.stack
    token = _innermost.set(context)
    _active_contexts.add(context)
    try:
        with nullcontext() if lingvo is None else lingvo.GlobalStepContext(global_step_tensor):
            yield
    finally:
        _active_contexts.discard(context)
        _innermost.reset(token)


def _lingvo_depth(lingvo: ModuleType) -> int:
    """Counts this thread's contexts that were entered through Lingvo, and not through ours."""
    # Lingvo has no public way to tell a context's step from the global step.
    stack = lingvo._GLOBAL_STEP_STACK.stack
    return len(stack) - sum(context.lingvo_stack is stack for context in _active_contexts.copy())


def _is_lingvo_innermost(lingvo: ModuleType, context: _StepContext | None) -> bool:
    """Returns whether one of Lingvo's contexts has been entered inside our innermost one."""
    return _lingvo_depth(lingvo) > (0 if context is None else context.lingvo_depth)


def is_lingvo_instance(value: object, module: str, name: str) -> bool:
    """Like `isinstance(value, lingvo.core.<module>.<name>)`, without importing Lingvo."""
    return isinstance(value, getattr(sys.modules.get(f"lingvo.core.{module}"), name, ()))


def context_step(default: Any) -> Any:
    """Returns the innermost context's step, else `default`.

    Unlike `GetGlobalStep`, it never warns or raises. It is for a curve that does not depend on the
    step, and needs only the step's shape.
    """
    context = _innermost.get()
    step = None if context is None else context.step
    lingvo = sys.modules.get(_LINGVO_PY_UTILS)
    if lingvo is not None and _is_lingvo_innermost(lingvo, context):
        step = lingvo.GetGlobalStep()
    return default if step is None else step


@backends.untraced
def GetGlobalStep() -> Any:
    """Returns the step that a schedule's `Value()` reads when it is given none.

    Returns:
        The step of the innermost `GlobalStepContext`, ours or Lingvo's, as it was given. If ours
        has a constant from outside a `tf.function`, a tensor that has the step at each call.
        Outside any context, TensorFlow's global step, or None if there is none.

    Raises:
        ConfigError: This is a replica of `strategy.run`, and the context was entered outside it.
    """
    context = _innermost.get()
    tf = sys.modules.get("tensorflow")
    if tf is None:
        return None if context is None else context.step
    lingvo = sys.modules.get(_LINGVO_PY_UTILS)
    if lingvo is not None and _is_lingvo_innermost(lingvo, context):
        return lingvo.GetGlobalStep()
    if context is None:
        _check_no_outer_context(tf)
        # On GPUs and some TPU jobs, eager Lingvo keeps a global step apart from TensorFlow's.
        # Looking for it reads Lingvo's flags, which a plain script has not parsed.
        if lingvo is not None and not lingvo._GLOBAL_STEP_STACK.stack and lingvo.FLAGS.is_parsed():
            return lingvo.GetGlobalStep()
        return tf.compat.v1.train.get_global_step()
    if context.is_outside_trace and tf.inside_function() and _is_constant(tf, context.step):
        return _step_at_each_call(tf, context.step)
    return context.step


def _step_at_each_call(tf: ModuleType, traced_step: Any) -> Any:
    """Returns a tensor for the context's step at each call. A constant would stay in the trace."""
    import numpy as np

    from lingsched.backends.tensorflow import function_being_traced, is_called_in_cond

    graph = function_being_traced()
    if graph is None:
        return traced_step
    fix = "Give the context a tf.Variable, or pass the step as an argument and call Value(step)."
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise ConfigError(f"In TensorFlow 1, a tf.function would freeze the step. {fix}")
    if is_called_in_cond(graph):
        raise ConfigError(f"A tf.function inside tf.cond would freeze the step. {fix}")

    def to_tensor(step: Any) -> Any:
        if isinstance(step, int | float | list | tuple | range):
            step = np.asarray(step)  # TensorFlow would give a Python number only 32 bits.
        return tf.convert_to_tensor(backends.step_for("tf", step))

    with tf.init_scope():
        spec = tf.TensorSpec.from_tensor(to_tensor(traced_step))

    def current_step() -> Any:
        step = GetGlobalStep()
        tensor = None if step is None else to_tensor(step)
        if tensor is None or (tensor.dtype.is_floating and not spec.dtype.is_floating):
            raise ConfigError(
                f"This tf.function was traced in a GlobalStepContext of the step {traced_step}, "
                f"and cannot be called with the step {step}. {fix}"
            )
        return tf.cast(tensor, spec.dtype)

    return graph.capture_call_time_value(current_step, spec, key=(__name__, spec))


def _is_constant(tf: ModuleType, step: Any) -> bool:
    return not (step is None or isinstance(step, tf.Variable) or tf.is_symbolic_tensor(step))


def _check_no_outer_context(tf: ModuleType) -> None:
    """Raises in a replica, if another thread has entered a context.

    Replicas run in threads of their own, so they miss a context around `strategy.run`. They would
    read TensorFlow's global step in its place, without any error.
    """
    in_replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
    if in_replica and _active_contexts:
        raise ConfigError(
            "A GlobalStepContext entered outside strategy.run is not visible to its replicas. "
            "Enter the context inside the replica function, or call Value(step)."
        )


@backends.untraced
def GetOrCreateGlobalStepVar() -> Any:
    """Returns TensorFlow's global step, which `Value()` reads outside any `GlobalStepContext`.

    Returns:
        An int64 `tf.Variable`, created at the first call in each graph. Nothing here advances it.

    Raises:
        ImportError: TensorFlow is not installed.
    """
    return import_extra("tensorflow", "tf").compat.v1.train.get_or_create_global_step()


@backends.untraced
def PiecewiseConstant(
    x_in: Any, boundaries: Sequence[float], values: Sequence[Any], vdtype: Any
) -> Any:
    """Looks a step up in a table, in TensorFlow. A boundary belongs to the later value.

    Args:
        x_in: The step, or an array of steps: a number, or an array or tensor of any framework.
        boundaries: The steps at which the next value takes over, in increasing order.
        values: One more value than there are boundaries. They may be tensors of one shape.
        vdtype: The TensorFlow dtype of the result.

    Returns:
        A `tf.Tensor` with `values[i]` for each step, where `i` boundaries are at or before it.

    Raises:
        ConfigError: The boundaries are out of order or do not match the values, or another
            framework is tracing the step, so that it has no value yet.
    """
    if len(values) != len(boundaries) + 1 or sorted(boundaries) != list(boundaries):
        raise ConfigError(
            "PiecewiseConstant needs sorted boundaries and one more value than boundaries, "
            f"got {list(boundaries)} and {len(values)} values."
        )
    tf = import_extra("tensorflow", "tf")

    def count_boundaries_reached(xp: Backend, step: Array) -> Array:
        grid = xp.grid(step)
        return xp.search([grid.up(boundary) for boundary in boundaries], step)

    # Only the index goes through the backend, whose floats would round a large int64 value.
    index = backends.get("tf", "float64").run(
        count_boundaries_reached, backends.step_for("tf", x_in)
    )
    choices = tf.stack([tf.convert_to_tensor(value, vdtype) for value in values])
    return tf.gather(choices, tf.cast(index, tf.int32))
