"""Passes the settings of a `custom` optimizer to the user's class or function."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.optim.section import Optimizer

Factory = Callable[..., Any]

# The other names that optimizers have for a field. A name such as `alpha`, whose meaning depends on
# the optimizer, is not among them.
_SYNONYMS = {
    "learning_rate": ("lr",),
    "beta1": ("b1", "beta_1", "betas"),
    "beta2": ("b2", "beta_2", "betas"),
    "epsilon": ("eps",),
}


def check(section: Optimizer, factory: Factory | None) -> None:
    """Raises unless there is a `factory` exactly if the section or a group is `custom`."""
    if factory is None and "custom" in section.names:
        raise ConfigError(
            "names custom, which needs your optimizer. Pass its class, or a function that builds "
            "it, as factory=",
            "optimizer",
        )
    if factory is not None and "custom" not in section.names:
        raise ConfigError(
            f"is {section.name}, so factory= would not be used. Change it to custom",
            "optimizer.name",
        )
    if factory is not None and not callable(factory):
        with error_path("factory"):
            raise InvalidValueError("an optimizer's class, or a function that builds one", factory)


def argument_name(factory: Factory, field: str, conventional: Mapping[str, str]) -> str:
    """Returns the name of the argument by which `factory` takes a field of the plan.

    Args:
        factory: The user's class or function.
        field: A field such as `epsilon`.
        conventional: The framework's usual name for each field that it names differently. It is
            used for a factory that takes `**kwargs`.

    Raises:
        ConfigError: The factory has no such argument.
    """
    parameters = inspect.signature(factory).parameters
    for name in (field, *_SYNONYMS.get(field, ())):
        if name in parameters:
            return name
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return conventional.get(field, field)
    raise not_taken(factory, field)


def not_taken(factory: Factory, field: str) -> ConfigError:
    """Returns the error for a field that the plan writes, and that `factory` has no use for."""
    parameters = ", ".join(inspect.signature(factory).parameters)
    return ConfigError(
        f"sets {field}, which {_name_of(factory)}({parameters}) does not take. Remove it from the "
        "plan, or wrap the optimizer in a function that takes it",
        "optimizer",
    )


@contextmanager
def calling(factory: Factory, arguments: Mapping[str, Any]) -> Iterator[None]:
    """Raises a `ConfigError` if `factory`, called in the block, rejects the plan's `arguments`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"gives {', '.join(arguments)} to {_name_of(factory)}, which raised: {error}",
            "optimizer",
        ) from error


def _name_of(factory: Factory) -> str:
    wrapped = getattr(factory, "func", factory)  # A `functools.partial` has no name.
    return getattr(wrapped, "__name__", "the factory")
