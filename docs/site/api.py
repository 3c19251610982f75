"""Writes a page of the API reference for each public module, from its `__all__`."""

import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType

from sphinx.ext.autodoc.mock import undecorate
from sphinx.pycode import ModuleAnalyzer

from docs.public import PUBLIC_MODULES


def write(folder: Path) -> None:
    """Writes the pages, and an index of them, into `folder`."""
    modules = [importlib.import_module(name) for name in sorted(PUBLIC_MODULES)]
    modules = [module for module in modules if module.__all__]
    for module in modules:
        _undecorate_members(module)
    homes = _homes(modules)
    folder.mkdir()
    for module in modules:
        (folder / f"{module.__name__}.rst").write_text(_page(module, homes), encoding="utf-8")
    (folder / "index.rst").write_text(_index(modules), encoding="utf-8")


def _homes(modules: list[ModuleType]) -> dict[object, str]:
    """The one name under which each class and function is described, though it may have several."""
    homes: dict[object, str] = {}
    for module in modules:
        for name in module.__all__:
            thing = getattr(module, name)
            if _is_definition(thing) and name == thing.__name__:
                homes.setdefault(thing, f"{module.__name__}.{name}")
    return homes


def _undecorate_members(module: ModuleType) -> None:
    """Brings back each class that the stand-in for a framework's decorator has replaced."""
    for name in module.__all__:
        setattr(module, name, undecorate(getattr(module, name)))


def _constant(module: ModuleType, name: str) -> str:
    """An entry for a constant or an alias, with the docstring that follows its assignment.

    Sphinx's own `autodata` misses that docstring if the module only passes the name on.
    """
    lines = [f".. py:data:: {name}"]
    value = getattr(module, name)
    if isinstance(value, int | str):
        lines.append(f"   :value: {value!r}")
    for source in sorted(sys.modules):
        if f"{source}.".startswith(f"{module.__name__}."):
            docs = ModuleAnalyzer.for_module(source).find_attr_docs()
            if ("", name) in docs:
                return "\n".join([*lines, "", *(f"   {line}" for line in docs["", name])])
    return "\n".join(lines)


def _is_definition(thing: object) -> bool:
    is_ours = getattr(thing, "__module__", "").startswith("lingsched")
    return is_ours and (inspect.isclass(thing) or inspect.isroutine(thing))


def _page(module: ModuleType, homes: dict[object, str]) -> str:
    blocks = [_title(module.__name__, "="), f".. automodule:: {module.__name__}"]
    other_names = []
    for name in module.__all__:
        thing = getattr(module, name)
        full_name = f"{module.__name__}.{name}"
        if not _is_definition(thing):
            blocks.append(_constant(module, name))
        elif homes.get(thing, full_name) != full_name:
            other_names.append(f"* `{name}` is `{homes[thing]}`.")
        elif inspect.isclass(thing):
            blocks.append(f".. autoclass:: {name}\n   :members:\n   :exclude-members: Params")
        else:
            blocks.append(f".. autofunction:: {name}")
    if other_names:
        blocks += [_title("Other names", "-"), "\n".join(other_names)]
    return "\n\n".join(blocks) + "\n"


def _index(modules: list[ModuleType]) -> str:
    lines = [_title("API reference", "="), "", ".. list-table::", ""]
    for module in modules:
        summary = (module.__doc__ or "").splitlines()[0]
        lines += [f"   * - `{module.__name__}`", f"     - {summary}"]
    lines += ["", ".. toctree::", "   :hidden:", ""]
    lines += [f"   {module.__name__}" for module in modules]
    return "\n".join(lines) + "\n"


def _title(text: str, underline: str) -> str:
    return f"{text}\n{underline * len(text)}"
