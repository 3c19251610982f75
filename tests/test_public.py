"""Each public module declares its names, and each name can be used from its docstring."""

import inspect
import re

import pytest

from docs.public import PUBLIC_MODULES
from tests.test_released import import_or_skip


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("lingsched")


def unnamed_arguments(function, doc):
    arguments = inspect.signature(function).parameters
    arguments = [name for name in arguments if name not in ("self", "cls", "args", "kwargs")]
    return [name for name in arguments if not re.search(rf"\b{name}\b", doc)]


def own_methods(cls):
    """The public methods that `cls` adds. An override is described by what it overrides."""
    for name, method in vars(cls).items():
        is_override = any(hasattr(base, name) for base in cls.__bases__)
        if inspect.isfunction(method) and not name.startswith("_") and not is_override:
            yield name, method


def gaps(name, thing):
    """Yields what the documentation of a public function or class lacks."""
    doc = inspect.getdoc(thing)
    if not doc:
        yield f"{name} has no docstring"
        return
    function = vars(thing).get("__init__") if inspect.isclass(thing) else thing
    # A schedule takes its Params, whose fields are documented one by one.
    takes_params = inspect.isclass(thing) and hasattr(thing, "Params")
    if inspect.isfunction(function) and not takes_params:
        for argument in unnamed_arguments(function, doc):
            yield f"{name} does not describe {argument}"
    if inspect.isclass(thing):
        for method_name, method in own_methods(thing):
            yield from gaps(f"{name}.{method_name}", method)


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_name_is_declared_and_documented(name):
    module = import_or_skip(name)
    found = []
    for public_name in module.__all__:
        thing = getattr(module, public_name)
        if is_ours(thing) and (inspect.isfunction(thing) or inspect.isclass(thing)):
            found.extend(gaps(public_name, thing))
    assert not found, "\n".join(found)
