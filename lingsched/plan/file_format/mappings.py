"""Copies any library's mappings to plain dicts and lists, without importing that library."""

from collections.abc import Callable, Sequence
from typing import Any

from lingsched import limits
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import tree
from lingsched.limits import Budget
from lingsched.plan.file_format.unresolved import Unreadable


def is_mapping(value: object) -> bool:
    """Applies the same test as `dict(value)`. A `ConfigDict` is not a `Mapping` subclass."""
    return hasattr(type(value), "keys") and hasattr(type(value), "__getitem__")


def path_from_root(mapping: Any) -> tuple[str | int, ...]:
    """Returns the keys and indices that lead to an OmegaConf node. Other mappings have none."""
    segments: list[str | int] = []
    node = mapping
    # OmegaConf has no public API for this, and its `_get_full_key` garbles list indices.
    while hasattr(type(node), "_get_parent") and hasattr(type(node), "_key"):
        if node._key() is None or len(segments) > limits.NESTING:
            break
        segments.append(node._key())
        node = node._get_parent()
    return tuple(reversed(segments))


def to_data(
    mapping: Any, budget: Budget | None = None, convert: Callable[[Any], Any] = lambda value: value
) -> dict[Any, Any]:
    """Returns a deep copy of `mapping` in dicts and lists, with its references resolved.

    Args:
        mapping: The mapping to copy.
        budget: The limits to enforce, if not the default ones. A shared value counts each time.
        convert: Applied to each value before it is copied, to replace a parser's own types.

    Raises:
        ConfigError: The mapping contains itself, or exceeds the limits.
    """
    budget = budget or Budget(fix="Flatten or shorten it. A shared value counts each time")
    ancestors: list[Any] = []

    def copy(original: Any) -> Any:
        value = convert(original)
        budget.spend(characters=len(value) if isinstance(value, str) else 0)
        if isinstance(value, tree.Node):
            tree.check_part_count(value)
            params = tree.clone(value, thaw=True)
            budget.spend(values=sum(1 for _ in tree.nodes(params)))
            return params
        if not is_mapping(value) and not _is_sequence(value):
            return value
        copied: Any
        ancestors.append(original)
        with budget.nested():
            if is_mapping(value):
                keys = value.keys()
                copied = {key: copy_item(value, key, str(key)) for key in keys}
            else:
                copied = [copy_item(value, index, f"[{index}]") for index in range(len(value))]
        ancestors.pop()
        return copied

    def copy_item(container: Any, key: Any, path: str) -> Any:
        item = _get_item(container, key)
        if any(item is ancestor for ancestor in ancestors):
            raise ConfigError("is a mapping or list that contains itself. Use a copy", path)
        budget.spend(values=0, characters=len(path))
        with error_path(path):
            return copy(item)

    data: dict[Any, Any] = copy(mapping)
    return data


def _is_sequence(value: object) -> bool:
    is_record = tree.record_fields(value) is not None
    return isinstance(value, Sequence) and not isinstance(value, str | bytes) and not is_record


def _get_item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    # Libraries resolve references on access, which may run user code and raise anything.
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return Unreadable(f"{type(error).__name__}: {first_line}")
