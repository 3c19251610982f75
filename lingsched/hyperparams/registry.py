"""The classes that a file may name. Looking one up never imports what the file says."""

import importlib
from typing import Any

from lingsched.errors import InvalidValueError, closest

SCHEDULES = "lingsched.schedule"
JAX_SCHEDULES = "lingsched_jax.schedules"

# How a file may spell each module that holds public names. Only these are ever imported.
_OUR_MODULES = {
    "": SCHEDULES,
    SCHEDULES: SCHEDULES,
    "lingvo.core.schedule": SCHEDULES,
    "jax": JAX_SCHEDULES,
    JAX_SCHEDULES: JAX_SCHEDULES,
    "lingvo.jax.schedules": JAX_SCHEDULES,
}

_classes: dict[tuple[str, str], type] = {}


def register(cls: type) -> None:
    """Makes `cls` known under its module and name."""
    _classes[public_module(cls), cls.__name__] = cls


def public_module(cls: type) -> str:
    """The module that files name for `cls`, which stays the same when our files move."""
    if cls.__module__.startswith(SCHEDULES + "."):
        return SCHEDULES
    return cls.__module__


def config_name(cls: type) -> str:
    """How a config spells `cls`."""
    module = public_module(cls)
    if module == SCHEDULES:
        return cls.__name__
    if module == JAX_SCHEDULES:
        return f"jax.{cls.__name__}"
    return f"{module}.{cls.__name__}"


def text_name(cls: type) -> str:
    """How Params text spells `cls`."""
    return f"type/{public_module(cls)}/{cls.__name__}"


def ours() -> dict[str, Any]:
    """The library's own schedules, by their names in a config."""
    importlib.import_module(JAX_SCHEDULES)  # Its classes register as it is imported.
    return {
        config_name(cls): cls
        for (module, name), cls in _classes.items()
        if module in (SCHEDULES, JAX_SCHEDULES) and not name.startswith(("_", "Base"))
    }


def is_ours(spelling: str) -> bool:
    """Whether `spelling` points into a module of schedules, ours or Lingvo's."""
    module, _ = _split(spelling)
    return module in _OUR_MODULES


def find(spelling: str) -> Any:
    """The class with this name in a config or in Params text, or None."""
    module, name = _split(spelling)
    if module not in _OUR_MODULES:
        return _classes.get((module, name))
    # The module's own names include the short ones, without the word Schedule.
    cls = vars(importlib.import_module(_OUR_MODULES[module])).get(name)
    if isinstance(cls, type) and cls in _classes.values():
        return cls
    return None


def lookup(spelling: object) -> Any:
    """Like `find`, but an unknown name is an error."""
    cls = find(spelling) if isinstance(spelling, str) else None
    if cls is not None:
        return cls
    known = []
    for name in ours():
        known += [name.replace("Schedule", ""), name]
    _, given = _split(str(spelling))
    fix = (
        "`lingsched list` shows them all. For a class of your own, import it before loading and "
        "write module.Name"
    )
    likely = closest(given, known)
    if likely is not None:
        fix = f"Did you mean {likely}? {fix}"
    raise InvalidValueError("the name of a schedule", spelling, fix)


def _split(spelling: str) -> tuple[str, str]:
    """The module and the name in `type/module/Name`, `module.Name` or `Name`."""
    module, _, name = spelling.removeprefix("type/").replace("/", ".").rpartition(".")
    return module, name
