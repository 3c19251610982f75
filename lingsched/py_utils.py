"""The part of Lingvo's `py_utils` that schedules use."""

from collections.abc import Sequence
from typing import Any

from lingsched import backends
from lingsched.errors import ConfigError, import_extra
from lingsched.step_context import GetGlobalStep, GlobalStepContext

backends.untraced(GetGlobalStep)

__all__ = ["GetGlobalStep", "GetOrCreateGlobalStepVar", "GlobalStepContext", "PiecewiseConstant"]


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
