"""From a curve and a user's step to a value in the framework that was asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from lingsched import backends, curves
from lingsched.backends import FRAMEWORKS, PYTHON, Array

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Tensor(Protocol):
    """An array, tensor or variable of any framework, told by its look so as to import none."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


# As text, since `import lingsched` does not load NumPy.
OneStep: TypeAlias = "float | np.integer[Any] | np.floating[Any]"
ManySteps: TypeAlias = "NDArray[Any] | Sequence[OneStep | Sequence[OneStep]]"
Values: TypeAlias = "NDArray[np.float64]"
AnyStep: TypeAlias = "OneStep | ManySteps | Tensor"


def evaluate(curve: curves.Curve, step: Any, backend: str, dtype: str) -> Array:
    """The curve's value at `step`.

    Args:
        curve: What to evaluate.
        step: A step of any kind. One of another framework must be concrete.
        backend: The name of the backend that is to give the value.
        dtype: The type of a framework's result.
    """
    xp = backends.get(backend, dtype)
    owner = backends.name_for(step)
    if owner != backend and owner in FRAMEWORKS:
        step = backends.step_for(backend, step)
        owner = backends.name_for(step)
    for node in curve.externals:
        node.admit(xp)
    if backend not in FRAMEWORKS or curve.externals:
        return xp.run(curve.evaluate, step)
    # Where the step is known, the host works the value out in float64, and spares the framework
    # dozens of kernel launches.
    known_step = xp.on_host(step) if owner == backend else step
    if known_step is None:
        return xp.run(curve.evaluate, step)
    host = backends.get("numpy") if owner == "numpy" else PYTHON
    return xp.from_host(host.run(curve.evaluate, known_step))
