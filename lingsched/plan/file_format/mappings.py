"""Any library's mapping as plain data. No such library is imported."""

from collections.abc import Sequence
from typing import Any

from lingsched import limits
from lingsched.errors import ConfigError, join
from lingsched.hyperparams import tree
from lingsched.plan.file_format.unresolved import Unreadable


def is_mapping(value: object) -> bool:
    """The test that `dict(value)` makes. A ConfigDict of ml_collections is no `Mapping`."""
    return hasattr(type(value), "keys") and hasattr(type(value), "__getitem__")


def steps_to(mapping: Any) -> tuple[str | int, ...]:
    """The keys and indices above a node of OmegaConf. Other mappings do not know their place."""
    steps: list[str | int] = []
    node = mapping
    # OmegaConf has no public way to ask, and its `_get_full_key` garbles a place in a list.
    while hasattr(type(node), "_get_parent") and hasattr(type(node), "_key"):
        if node._key() is None or len(steps) > limits.NESTING:
            break
        steps.append(node._key())
        node = node._get_parent()
    return tuple(reversed(steps))


def to_data(mapping: Any) -> dict[Any, Any]:
    """A copy of `mapping` in dicts and lists, with each reference replaced by its value.

    Raises:
        ConfigError: It contains itself, or is beyond the limits.
    """
    data: dict[Any, Any] = _Copier().copy(mapping, path="")
    return data


class _Copier:
    """Counts towards the limits as it goes. A value that is used twice counts twice."""

    def __init__(self) -> None:
        self._value_count = 0
        self._around: list[Any] = []  # The containers that the current value is inside.

    def copy(self, value: Any, path: str) -> Any:
        self._value_count += 1
        if len(self._around) > limits.NESTING or self._value_count > limits.VALUES:
            raise ConfigError(
                f"goes beyond the limits of {limits.NESTING} levels of nesting and "
                f"{limits.VALUES:,} values, repeats included. Flatten or shorten the config",
                path,
            )
        if isinstance(value, tree.Node):
            tree.require_few_parts(value)
            self._value_count += sum(1 for _ in tree.nodes(tree.clone(value)))
            return tree.clone(value, thaw=True)
        if not is_mapping(value) and not _is_list(value):
            return value
        if any(value is outer for outer in self._around):
            raise ConfigError("is a mapping or list that contains itself. Use a copy", path)
        self._around.append(value)
        copied = self._mapping(value, path) if is_mapping(value) else self._list(value, path)
        self._around.pop()
        return copied

    def _mapping(self, mapping: Any, path: str) -> dict[Any, Any]:
        names = mapping.keys()
        return {name: self.copy(_item(mapping, name), join(path, str(name))) for name in names}

    def _list(self, items: Sequence[Any], path: str) -> list[Any]:
        return [self.copy(_item(items, index), f"{path}[{index}]") for index in range(len(items))]


def _is_list(value: object) -> bool:
    is_record = tree.record_fields(value) is not None
    return isinstance(value, Sequence) and not isinstance(value, str | bytes) and not is_record


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    # A library resolves a reference only now. It has errors of its own, and may run user code.
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return Unreadable(f"{type(error).__name__}: {first_line}")
