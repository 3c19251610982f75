"""Lists the public names of the `lingsched` that can be imported, to pin a release.

    python -m tests.released > tests/data/releases/VERSION.json

A name is public if it is in an `__all__`, the README, the docs or the examples.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import pkgutil

import lingsched
import lingsched_jax
from lingsched.hyperparams import TypedParams

# What the docs name, in modules that had no `__all__` in 0.1.0.
DOCUMENTED = {
    "lingsched.clock": ["Clock"],
    "lingsched.cluster_factory": ["Cluster", "Current", "ForTestingWorker"],
    "lingsched.limits": [
        *("CONFIG_BYTES", "FILE_BYTES", "FILE_LINES", "LAST_STEP", "LOG_BYTES", "NESTING"),
        *("PARTS", "STEPS_ASKED", "UNZIPPED_BYTES", "VALUES"),
    ],
    "lingsched.lr_util": ["SetCosineLR", "SetExponentialLR"],
    "lingsched.tracker": ["Tracker"],
    "lingsched.units": ["Steps"],
}
SPECIAL_METHODS = ("__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__")
DOCUMENTED_HOOKS = ("_ChildClocks", "_Place", "_repr_html_")


def is_ours(cls):
    return cls.__module__.startswith("lingsched")


def is_literal(value):
    if isinstance(value, list | tuple):
        return all(is_literal(item) for item in value)
    return value is None or isinstance(value, int | float | str)


def spelled(default):
    """A default as text. One that is no literal is known only to exist."""
    return repr(default) if is_literal(default) else "..."


def parameters(function):
    """Each parameter's name, kind and default. The default is None if there is none."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        has_default = parameter.default is not parameter.empty
        default = spelled(parameter.default) if has_default else None
        found.append((parameter.name, parameter.kind.name, default))
    return found


def signature(function):
    """The signature as Python writes it, without annotations."""
    bare = [
        inspect.Parameter(name, getattr(inspect.Parameter, kind), default=Text(default))
        if default is not None
        else inspect.Parameter(name, getattr(inspect.Parameter, kind))
        for name, kind, default in parameters(function)
    ]
    return str(inspect.Signature(bare))


class Text(str):
    """A default that a signature prints as it is, with no quotes around it."""

    def __repr__(self):
        return str(self)


def fields(cls):
    """Each field of typed Params, with its default."""
    return {name: spelled(value) for name, value in cls().IterParams() if name != "cls"}


def members(cls, listed):
    """The names that `cls` offers, but for those that it has from a class in `listed`."""
    names = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    for base in cls.__mro__:
        if is_ours(base) and (base is cls or not any(base in c.__mro__ for c in listed)):
            for name in vars(base):
                if not name.startswith("_") or name in SPECIAL_METHODS + DOCUMENTED_HOOKS:
                    names.append(name)
    return sorted(set(names))


def describe(path, value, classes):
    """Yields `(path, detail)` for a value and its members.

    The detail is a signature, `= default` for a field, `is PATH` for a class that was listed
    under another name, or nothing for a name that need only exist.
    """
    if not inspect.isclass(value) or not is_ours(value):
        is_function = inspect.isfunction(inspect.unwrap(value)) or inspect.ismethod(value)
        yield path, signature(value) if is_function else ""
        return
    if value in classes:
        yield path, f"is {classes[value]}"
        return
    listed_bases = [cls for cls in classes if cls in value.__mro__]
    classes[value] = path
    is_built_by_us = any("__init__" in vars(base) for base in value.__mro__ if is_ours(base))
    yield path, signature(value) if is_built_by_us or issubclass(value, tuple) else ""
    if issubclass(value, TypedParams):
        for name, default in fields(value).items():
            yield f"{path}().{name}", f"= {default}"
    for name in sorted({*members(value, listed_bases), *({"Params"} & set(dir(value)))}):
        yield from describe(f"{path}.{name}", getattr(value, name, None), classes)


def flags():
    """Each command's arguments, and the values that they can take where those are listed."""
    parser = importlib.import_module("lingsched.cli.main")._parser()
    [commands] = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    found = {"--version"} & parser._option_string_actions.keys()
    for command, command_parser in commands.choices.items():
        found.add(command)
        for action in command_parser._actions:
            for flag in action.option_strings:
                found.add(f"{command} {flag}")
                found.update(f"{command} {flag} {choice}" for choice in action.choices or ())
    return sorted(found)


def module_names():
    names = []
    for package in (lingsched, lingsched_jax):
        names.append(package.__name__)
        names += [m.name for m in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    return [name for name in names if not name.endswith("__main__")]


def interface():
    """The public names by module, and the command line's flags."""
    modules, classes = {}, {}
    # Base classes first, so that what they define is listed once.
    first = ["lingsched.hyperparams", "lingsched.schedule"]
    for name in dict.fromkeys(first + module_names()):
        module = importlib.import_module(name)
        public = {*getattr(module, "__all__", ()), *DOCUMENTED.get(name, ())}
        values = {member: getattr(module, member) for member in sorted(public)}
        entries = {}
        for member in sorted(values, key=lambda m: len(getattr(values[m], "__mro__", ()))):
            entries.update(describe(f"{name}:{member}", values[member], classes))
        if entries:
            modules[name] = {path.partition(":")[2]: detail for path, detail in entries.items()}
    return {"modules": modules, "flags": flags()}


if __name__ == "__main__":
    print(json.dumps(interface(), indent=1))
