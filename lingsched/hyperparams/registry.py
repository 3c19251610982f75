"""The classes that a file may name. A lookup never imports a module of the file's choosing."""

import importlib
from typing import Any

from lingsched.errors import InvalidValueError, closest

SCHEDULES = "lingsched.schedule"
JAX_SCHEDULES = "lingsched_jax.schedules"

# The module names that a file may use for the built-in schedules. Only these are ever imported.
_MODULE_ALIASES = {
    "": SCHEDULES,
    SCHEDULES: SCHEDULES,
    "lingvo.core.schedule": SCHEDULES,
    "jax": JAX_SCHEDULES,
    JAX_SCHEDULES: JAX_SCHEDULES,
    "lingvo.jax.schedules": JAX_SCHEDULES,
}

_classes: dict[tuple[str, str], type] = {}


def register(cls: type) -> None:
    """Registers `cls` under its module and name."""
    # gin wraps a class in a subclass of the same name, which must not hide it.
    if not any(_key(base) == _key(cls) for base in cls.__bases__):
        _classes[_key(cls)] = cls


def _key(cls: type) -> tuple[str, str]:
    return public_module(cls), cls.__name__


def public_module(cls: type) -> str:
    """Returns the module that files use for `cls`. It stays the same when our source files move."""
    if cls.__module__.startswith(SCHEDULES + "."):
        return SCHEDULES
    return cls.__module__


def config_name(cls: type) -> str:
    """Returns the name of `cls` in a config."""
    module = public_module(cls)
    if module == SCHEDULES:
        return cls.__name__
    if module == JAX_SCHEDULES:
        return f"jax.{cls.__name__}"
    return f"{module}.{cls.__name__}"


def text_name(cls: type) -> str:
    """Returns the name of `cls` in Params text."""
    return f"type/{public_module(cls)}/{cls.__name__}"


def builtin_schedules() -> dict[str, Any]:
    """Returns the built-in schedules, by their names in a config."""
    importlib.import_module(JAX_SCHEDULES)  # Its classes register as it is imported.
    return {
        config_name(cls): cls
        for (module, name), cls in _classes.items()
        if module in (SCHEDULES, JAX_SCHEDULES) and not name.startswith(("_", "Base"))
    }


def is_in_schedule_module(class_name: str) -> bool:
    """Whether `class_name` points into a module of schedules, ours or Lingvo's."""
    module, _ = _split(class_name)
    return module in _MODULE_ALIASES


def find(class_name: str) -> Any:
    """Returns the class with this name in a config or in Params text, or None."""
    module, name = _split(class_name)
    if module not in _MODULE_ALIASES:
        return _classes.get((module, name))
    # The module's namespace also has the short aliases, without the suffix `Schedule`.
    cls = vars(importlib.import_module(_MODULE_ALIASES[module])).get(name)
    if isinstance(cls, type) and cls in _classes.values():
        return cls
    return None


def lookup(class_name: object) -> Any:
    """Like `find`, but an unknown name is an error."""
    cls = find(class_name) if isinstance(class_name, str) else None
    if cls is not None:
        return cls
    known = []
    for name in builtin_schedules():
        known += [name.replace("Schedule", ""), name]
    _, given = _split(str(class_name))
    fix = (
        "`lingsched list` shows them all. For a class of your own, import it before loading and "
        "write module.Name"
    )
    likely = closest(given, known)
    if likely is not None:
        fix = f"Did you mean {likely}? {fix}"
    raise InvalidValueError("the name of a schedule", class_name, fix)


def _split(class_name: str) -> tuple[str, str]:
    """Splits `type/module/Name`, `module.Name` or `Name` into the module and the name."""
    module, _, name = class_name.removeprefix("type/").replace("/", ".").rpartition(".")
    return module, name
