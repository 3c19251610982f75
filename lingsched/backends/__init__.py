"""One small array interface, implemented once for each framework.

A framework is imported only when it is asked for by name, or when a step of its type shows that
the user has it already.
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
"""Each framework's name here, which is also its extra, and its package."""

_BY_PACKAGE = {package: name for name, package in FRAMEWORKS.items()} | {"jaxlib": "jax"}


@functools.cache
def get(name: str, dtype: str = "float32") -> Backend:
    """The backend `python`, `numpy`, `tf`, `jax` or `torch`, for results of type `dtype`."""
    if name == "python":
        return PYTHON
    if name in FRAMEWORKS:
        import_extra(FRAMEWORKS[name], name)
    module = importlib.import_module(f"{__name__}.{FRAMEWORKS.get(name, name)}")
    backend: Backend = module.BACKEND(dtype)
    return backend


def untraced(function: F) -> F:
    """Tells AutoGraph, without importing it, not to rewrite `function` or what it calls."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def name_for(step: Any) -> str:
    """The name of the backend that owns this step."""
    cls: type = type(step)
    name = None if cls is bool else _name_for_type(cls)
    if name is None:
        raise BackendError(
            f"A step is a number, or an array or tensor of numbers, but got {brief(step)}."
        )
    return name


def step_for(name: str, step: Any) -> Any:
    """A step in a form that the backend `name` can take.

    Args:
        name: The backend that is to evaluate.
        step: A step of any kind.

    Returns:
        A NumPy array if the step belongs to another framework, and else the step itself.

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
    """The error for a step that the framework `given` is tracing, when `wanted` is to evaluate."""
    return BackendError(
        f"A traced {FRAMEWORKS[given]} step cannot give a {FRAMEWORKS[wanted]} value. "
        "Call the schedule itself, as schedule(step), to stay in the step's framework."
    )


@functools.cache
def _name_for_type(cls: type) -> str | None:
    for base in cls.__mro__:
        if name := _BY_PACKAGE.get(base.__module__.partition(".")[0]):
            return name
    if issubclass(cls, numbers.Real):
        return "python"
    return "numpy" if issubclass(cls, list | tuple | range) or hasattr(cls, "__array__") else None
