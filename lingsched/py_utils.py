"""The part of Lingvo's `py_utils` that schedules use."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from lingsched import backends
from lingsched.errors import ConfigError, import_extra

__all__ = ["GetGlobalStep", "GetOrCreateGlobalStepVar", "GlobalStepContext", "PiecewiseConstant"]


@dataclass(eq=False)
class _Entry:
    step: Any
    may_freeze: bool
    """Entered outside any trace, and not yet warned about."""


_innermost: ContextVar[_Entry | None] = ContextVar("global_step", default=None)
_open_in_any_thread: set[_Entry] = set()


@contextmanager
def GlobalStepContext(global_step_tensor: Any) -> Iterator[None]:
    """Sets the step for this thread or asyncio task.

    Args:
        global_step_tensor: A number, a tensor, a variable, or None to hide the step.
    """
    tf = sys.modules.get("tensorflow")
    entry = _Entry(global_step_tensor, may_freeze=tf is None or not tf.inside_function())
    token = _innermost.set(entry)
    _open_in_any_thread.add(entry)
    try:
        yield
    finally:
        _open_in_any_thread.discard(entry)
        _innermost.reset(token)


def context_step(default: Any) -> Any:
    """The innermost context's step, for a caller that needs no more than its shape."""
    entry = _innermost.get()
    return default if entry is None or entry.step is None else entry.step


@backends.untraced
def GetGlobalStep() -> Any:
    """The innermost context's step, else TensorFlow's global step, else None."""
    entry = _innermost.get()
    tf = sys.modules.get("tensorflow")
    if tf is None:
        return entry and entry.step
    if entry is None:
        _refuse_hidden_context(tf)
        return tf.compat.v1.train.get_global_step()
    if entry.may_freeze and tf.inside_function() and _is_constant(tf, entry.step):
        entry.may_freeze = False
        warnings.warn(
            f"The step {entry.step} of a GlobalStepContext entered outside this tf.function is "
            "frozen into its trace, so the schedule will not advance. Give the context a "
            "tf.Variable, or pass the step as a tensor argument and call Value(step).",
            stacklevel=2,
        )
    return entry.step


def _is_constant(tf: Any, step: Any) -> bool:
    return not (step is None or isinstance(step, tf.Variable) or tf.is_symbolic_tensor(step))


def _refuse_hidden_context(tf: Any) -> None:
    """Replicas run in threads of their own, where the global step would stand in silently."""
    in_replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
    if in_replica and _open_in_any_thread:
        raise ConfigError(
            "A GlobalStepContext entered outside strategy.run is not visible to its replicas. "
            "Enter the context inside the replica function, or call Value(step)."
        )


@backends.untraced
def GetOrCreateGlobalStepVar() -> Any:
    """TensorFlow's int64 global step, which `Value()` reads when no context is entered."""
    return import_extra("tensorflow", "tf").compat.v1.train.get_or_create_global_step()


@backends.untraced
def PiecewiseConstant(
    x_in: Any, boundaries: Sequence[float], values: Sequence[Any], vdtype: Any
) -> Any:
    """`values[number of boundaries <= x_in]`, as a TensorFlow tensor of type `vdtype`."""
    if len(values) != len(boundaries) + 1 or sorted(boundaries) != list(boundaries):
        raise ConfigError(
            "PiecewiseConstant needs sorted boundaries and one more value than boundaries, "
            f"got {list(boundaries)} and {len(values)} values."
        )
    tf = import_extra("tensorflow", "tf")
    index = backends.get("tf", "float64").run(
        lambda xp, x: xp.search([xp.grid(x).up(edge) for edge in boundaries], x), x_in
    )
    choices = tf.stack([tf.convert_to_tensor(value, vdtype) for value in values])
    return tf.gather(choices, tf.cast(index, tf.int32))
