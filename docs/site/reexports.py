"""Documents each class and function once, although several public modules may export it."""

import functools
import importlib
import inspect
import sys
from types import ModuleType

from sphinx.application import Sphinx
from sphinx.ext.autodoc.mock import undecorate
from sphinx.pycode import ModuleAnalyzer

from docs.public import PUBLIC_MODULES


def setup(app: Sphinx) -> None:
    """Registers the hooks with `app`."""
    app.connect("autodoc-skip-member", _skip_member)
    app.connect("autodoc-process-docstring", _add_aliases_and_constants)


@functools.cache
def _canonical_names() -> dict[int, str]:
    """Returns the name under which each class and function is documented, by its `id`."""
    names: dict[int, str] = {}
    for module in map(importlib.import_module, sorted(PUBLIC_MODULES)):
        for name in module.__all__:
            # The mock of a framework's decorator replaces the class that it decorates.
            member = undecorate(getattr(module, name))
            setattr(module, name, member)
            is_ours = getattr(member, "__module__", "").startswith("lingsched")
            is_definition = inspect.isclass(member) or inspect.isroutine(member)
            if is_ours and is_definition and name == member.__name__:
                names.setdefault(id(member), f"{module.__name__}.{name}")
    return names


def _skip_member(
    app: Sphinx, what: str, name: str, member: object, skip: bool, options: object
) -> bool:
    if what != "module":
        return skip or name == "Params"  # A class's own entry lists the fields of its Params.
    module = app.env.temp_data["autodoc:module"]
    return _canonical_names().get(id(member)) != f"{module}.{name}"


def _add_aliases_and_constants(
    app: Sphinx, what: str, name: str, module: ModuleType, options: object, lines: list[str]
) -> None:
    if what != "module":
        return
    canonical_names = _canonical_names()
    for member in module.__all__:
        canonical = canonical_names.get(id(getattr(module, member)))
        if canonical is None:
            lines += ["", *_constant_entry(module, member)]
        elif canonical != f"{name}.{member}":
            lines += ["", f"* `{member}` is `{canonical}`."]
    lines.append("")


def _constant_entry(module: ModuleType, name: str) -> list[str]:
    """Returns a constant's entry. autodoc would miss the docstring of one that is re-exported."""
    lines = [f".. py:data:: {name}"]
    value = getattr(module, name)
    if isinstance(value, int | str):
        lines.append(f"   :value: {value!r}")
    for source in sorted(sys.modules):
        if f"{source}.".startswith(f"{module.__name__}."):
            docs = ModuleAnalyzer.for_module(source).find_attr_docs()
            if ("", name) in docs:
                return [*lines, "", *(f"   {line}" for line in docs["", name])]
    return lines
