"""One small array interface, implemented once for each framework.

A framework is imported only when it is requested by name, or when the type of a step shows that the
user has already imported it. `Backend` describes the interface.
"""

import functools
import importlib
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

from lingsched.backends.base import Array, Backend, Source
from lingsched.backends.grid import Grid
from lingsched.backends.python import PYTHON
from lingsched.errors import BackendError, brief, import_extra

__all__ = [
    "FRAMEWORKS",
    "PYTHON",
    "Array",
    "Backend",
    "Grid",
    "Source",
    "foreign_step",
    "get",
    "name_for",
    "untraced",
]

F = TypeVar("F", bound=Callable[..., Any])

FRAMEWORKS = {"tf": "tensorflow", "jax": "jax", "torch": "torch"}
"""Each framework's package, by backend name. That name is also the name of the pip extra."""

_BY_PACKAGE = {package: name for name, package in FRAMEWORKS.items()} | {"jaxlib": "jax"}


@functools.cache
def get(name: str, dtype: str = "float32") -> Backend:
    """Returns a framework's backend, importing the framework if necessary.

    >>> get("python").sqrt(9)
    3.0

    Args:
        name: `python`, `numpy`, `tf`, `jax` or `torch`.
        dtype: The name of the result dtype. Python and NumPy always give float64.

    Returns:
        The backend. It is shared between callers, so do not mutate it.

    Raises:
        MissingExtraError: The framework is not installed.
    """
    if name == "python":
        return PYTHON
    if name in FRAMEWORKS:
        import_extra(FRAMEWORKS[name], name)
    module = importlib.import_module(f"{__name__}.{FRAMEWORKS.get(name, name)}")
    backend: Backend = module.BACKEND(dtype)
    return backend


def untraced(function: F) -> F:
    """A decorator that keeps TensorFlow's AutoGraph from rewriting a function, or its callees.

    Args:
        function: A function that never branches on a tensor.

    Returns:
        The same function, marked.
    """
    # AutoGraph skips any function with this attribute. Its own decorator would import TensorFlow.
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def name_for(step: Any) -> str:
    """Returns the name of the backend that a step belongs to.

    >>> name_for(5), name_for([1, 2])
    ('python', 'numpy')

    Args:
        step: A number, a list of them, or an array or tensor of any framework.

    Returns:
        A name to pass to `get`.

    Raises:
        BackendError: The step has any other type, or is a bool.
    """
    cls: type = type(step)
    name = _name_for_type(cls)
    if name is None:
        raise BackendError(
            f"A step is a number, or an array or tensor of numbers, but got {brief(step)}."
        )
    return name


def step_for(name: str, step: Any) -> Any:
    """Converts a step to a type that the backend `name` accepts.

    Args:
        name: The backend that will evaluate the step.
        step: A step of any type.

    Returns:
        A NumPy array if the step belongs to another framework, otherwise the step itself.

    Raises:
        BackendError: Another framework is tracing the step, so it has no value yet.
    """
    owner = name_for(step)
    if owner == name or owner not in FRAMEWORKS:
        return step
    concrete = get(owner).to_host(step)
    if concrete is None:
        raise foreign_step(name, owner)
    return concrete


def foreign_step(wanted: str, given: str) -> BackendError:
    """Returns the error for passing a traced step to a different framework.

    Args:
        wanted: The name of the backend that should evaluate the step: `tf`, `jax` or `torch`.
        given: The name of the backend that is tracing the step.

    Returns:
        The error, for the caller to raise.
    """
    return BackendError(
        f"A traced {FRAMEWORKS[given]} step cannot give a {FRAMEWORKS[wanted]} value. "
        "Call the schedule itself, as schedule(step), to stay in the step's framework."
    )


@functools.cache
def _name_for_type(cls: type) -> str | None:
    # Compares module names, since `isinstance` would require importing every framework.
    for base in cls.__mro__:
        package = base.__module__.partition(".")[0]
        if package in _BY_PACKAGE:
            return _BY_PACKAGE[package]
    if cls is bool:
        return None
    if issubclass(cls, numbers.Real):
        return "python"
    if issubclass(cls, list | tuple | range) or hasattr(cls, "__array__"):
        return "numpy"
    return None
