"""Finds the non-default fields of Params, and converts them to plain dicts, lists and scalars."""

import enum
import os
from typing import Any

from lingsched.errors import InvalidValueError, error_path
from lingsched.hyperparams import literals, registry, tree
from lingsched.hyperparams.fields import DTypeName, dtype_name
from lingsched.hyperparams.tree import Node, record_fields


def changed_fields(params: Node) -> dict[str, Any]:
    """Returns the fields that differ from their defaults, except `cls`."""
    defaults = _default_values(params)
    changed = {}
    for name, value in vars(params).items():
        is_default = name in defaults and tree.equal(value, defaults[name], lenient=True)
        if name != "cls" and not is_default:
            changed[name] = value
    return changed


def _default_values(params: Node) -> dict[str, Any]:
    cls = vars(params).get("cls")
    if cls is not None and hasattr(cls, "Params"):
        # A Lingvo-style `Params` classmethod may change the defaults, so call it.
        return dict(vars(cls.Params()))
    return {name: field.default for name, field in params._fields.items()}


def explicit_fields(params: Node) -> dict[str, Any]:
    """Returns `changed_fields`, plus the fields that were explicitly set to their default.

    Those matter when the class changes, since the new class may have other defaults. A field that
    defaults to None and was set to None counts as unset.
    """
    chosen = changed_fields(params)
    for name, value in vars(params).items():
        if name in params._assigned and name != "cls" and value is not None:
            chosen[name] = value
    return chosen


def to_plain(value: Any) -> Any:
    """Converts `value` to dicts, lists and scalars, omitting the fields that have their default."""
    if isinstance(value, Node):
        return _params_to_plain(value)
    if isinstance(value, enum.Enum):
        return literals.enum_name(value)
    if isinstance(value, DTypeName):
        return str(value)
    if dtype_name(value) is not None:
        return dtype_name(value)
    mapping = value if isinstance(value, dict) else record_fields(value)
    if mapping is not None:
        return {key: _entry_to_plain(str(key), item) for key, item in mapping.items()}
    if isinstance(value, list | tuple | range):
        return [_entry_to_plain(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        raise InvalidValueError(
            "plain data to be saved", value, "A Python callable cannot be saved"
        )
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, int | float | str):
        return value
    raise InvalidValueError("plain data to be saved", value)


def _entry_to_plain(path: str, value: Any) -> Any:
    with error_path(path):
        return to_plain(value)


def _params_to_plain(params: Node) -> dict[str, Any]:
    fields: dict[str, Any] = to_plain(changed_fields(params))
    cls = vars(params).get("cls")
    # An unregistered class, such as `Plan`, is implied by where its Params are in the tree.
    if cls is not None and registry.find(registry.text_name(cls)) is not None:
        return {"cls": registry.config_name(cls), **fields}
    return fields
