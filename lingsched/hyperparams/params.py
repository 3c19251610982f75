"""The public Params classes. Stored pickles name them and `_unpickle` in this module."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar, overload

from lingsched.errors import FieldNameError
from lingsched.hyperparams import literals, paths, printing, tree
from lingsched.hyperparams import text as text_format
from lingsched.hyperparams.fields import (
    Field,
    ParamsMeta,
    bind_to_owner,
    collect_fields,
    docstring_with_fields,
    fields_of,
)

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
P = TypeVar("P", bound="Params")

_FIELD_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_TYPES_SEPARATOR = "\n\n\n"


class Params(tree.Node):
    """A tree of named values, in which a misspelled name is an error.

    Read and write a field as an attribute, or by its path with `Get` and `Set`. A path leads
    through nested Params with dots, and through lists and dicts with brackets.

    >>> p = Params()
    >>> p.Define("boundaries", [10, 20], "Where the rate drops.")
    >>> print(p.Set(**{"boundaries[1]": 30}).ToText(), end="")
    boundaries : [10, 30]
    """

    def Define(self, name: str, default_value: Any, description: str) -> None:
        """Adds a field that takes any value.

        Args:
            name: Lower-case letters, digits and underscores, with no digit first.
            default_value: The value until the field is set.
            description: What the field means.

        Raises:
            ValueError: The name is not of that form. As in Lingvo, it is an `AssertionError` too.
            AttributeError: The name is taken.
        """
        self._require_mutable()
        if not isinstance(name, str) or not _FIELD_NAME.fullmatch(name):
            raise FieldNameError(
                f"A field's name has only a-z, 0-9 and _, no digit first: {name!r}"
            )
        if name in self._fields or name in tree.Node.__slots__:
            raise AttributeError(f"Parameter {name} is already defined")
        self._fields[name] = Field(default_value, description)
        vars(self)[name] = default_value

    def Set(self, /, **kwargs: Any) -> "Self":
        """Sets fields atomically: if one fails, none changes.

        Types and bounds are checked later, by `Instantiate`.

        Args:
            **kwargs: The values, by name or by a path such as `schedules[0].limit`.

        Returns:
            These Params, so that calls can be chained.

        Raises:
            AttributeError: There is no such field. The message suggests similar ones.
        """
        self._require_mutable()
        assigned_before = set(self._assigned)
        undo_steps = []
        try:
            for path, value in kwargs.items():
                slot = paths.locate(self, path)
                undo = _make_undo(slot)
                slot.put(value)
                undo_steps.append(undo)
        except Exception:
            for undo in reversed(undo_steps):
                undo()
            self._assigned = assigned_before
            raise
        return self

    def Get(self, name: str) -> Any:
        """Returns the value at `name`, which may be a path such as `schedules[0].limit`."""
        return paths.locate(self, name).value

    def Delete(self, *args: str) -> "Self":
        """Removes the fields whose names or paths are in `args`, and returns these Params."""
        self._require_mutable()
        slots = [paths.locate(self, path) for path in args]
        for slot in slots:
            slot.require_mutable()
        for slot in slots:
            if isinstance(slot.holder, Params):
                del slot.holder._fields[slot.key]
                del vars(slot.holder)[slot.key]
            else:
                del slot.holder[slot.key]
        return self

    def ParamIsSet(self, key: str) -> bool:
        """Whether the field with the name or path `key` is not None."""
        return self.Get(key) is not None

    def GetKeys(self) -> list[str]:
        """Returns the field names, in definition order."""
        return list(vars(self))

    def IterParams(self) -> Iterator[tuple[str, Any]]:
        """Yields the name and the value of each field. Fields may be changed meanwhile."""
        yield from list(vars(self).items())

    def Copy(self) -> "Self":
        """Returns a deep copy. A copy of frozen Params is frozen, but not a built schedule's."""
        return tree.clone(self)

    def MergeCommonKeysFrom(self, other: "Params") -> "Self":
        """Copies the shared fields, except `cls`, from `other`, and returns these Params."""
        return CopyFieldsTo(other, self, ignore_unknown_keys=True)

    def Freeze(self, deep: bool = False) -> None:
        """Makes these Params immutable: setting or defining a field is then a `TypeError`.

        Args:
            deep: Also freeze all Params inside these, at any depth. Without it they can still
                be changed, as in Lingvo.
        """
        self._frozen = True
        if deep:
            for _, node in tree.nodes(self):
                node._frozen = True

    def IsImmutable(self) -> bool:
        """Whether these Params are frozen, or belong to a built schedule."""
        return self._frozen or self._read_only

    def Visit(
        self,
        visit_fn: Callable[[str, Any], object],
        enter_fn: Callable[[str, Any], bool] | None = None,
        exit_fn: Callable[[str, Any], object] | None = None,
    ) -> None:
        """Walks the tree depth first. Each function is called with a path and the value there.

        Args:
            visit_fn: Called for each leaf.
            enter_fn: Called for each Params, list, dict, dataclass or named tuple, before its
                contents. If it returns False, that container counts as a leaf.
            exit_fn: Called for each container that was entered, after its contents.
        """
        tree.visit("", self, visit_fn, enter_fn, exit_fn)

    @overload
    def ToText(self, include_types: Literal[False] = False, separator: str = ":") -> str: ...
    @overload
    def ToText(
        self, include_types: Literal[True], separator: str = ":"
    ) -> tuple[str, dict[str, str]]: ...
    def ToText(self, include_types: bool = False, separator: str = ":") -> Any:
        """Returns Lingvo's text format: a `key : value` line for each leaf, sorted by key.

        Args:
            include_types: Also return the name of each leaf's type.
            separator: The text between a key and its value. `FromText` accepts only a colon.

        Returns:
            The text or, with `include_types`, the text and a dict of type names by key.
        """
        saved = tree.clone(self, thaw=True) if self._is_typed else self
        leaves = sorted(printing.leaves(saved), key=lambda leaf: leaf[0])
        text = "".join(
            f"{key} {separator} {literals.format_value(value)}\n" for key, value in leaves
        )
        if include_types:
            return text, {key: type(value).__name__ for key, value in leaves}
        return text

    def ToTextWithTypes(self) -> str:
        """Returns `ToText`, two blank lines, and a `key : type` line for each leaf."""
        text, types = self.ToText(include_types=True)
        return text + "\n\n" + "".join(f"{key} : {name}\n" for key, name in types.items())

    def FromText(self, text: str, type_overrides: Mapping[str, str] | None = None) -> "Self":
        """Sets fields from `key : value` lines. If any line fails, nothing changes.

        A value is parsed as its field's declared type or, for a field made by `Define`, as the
        type of its current value. Nothing in the text is evaluated or imported.

        >>> p = Params()
        >>> p.Define("steps", 1, "How long to train.")
        >>> p.FromText("steps : 1e5").steps
        100000

        Args:
            text: The output of `ToText`, ours or Lingvo's, or some of its lines.
            type_overrides: Type names by key, for fields made by `Define` that hold None.

        Returns:
            These Params.

        Raises:
            ConfigError: Names the line that cannot be read, and why.
        """
        self._require_mutable()
        entries = text_format.split_lines(text)
        types = type_overrides or {}
        # A dry run on a copy raises any error before these Params are modified.
        text_format.assign(self.Copy(), entries, types)
        text_format.assign(self, entries, types)
        return self

    def FromTextWithTypes(self, text: str) -> "Self":
        """Like `FromText`, for `text` that `ToTextWithTypes` wrote. Returns these Params."""
        values, separator, types = text.replace("\r\n", "\n").rpartition(_TYPES_SEPARATOR)
        if not separator:
            return self.FromText(text)
        names = {line.key: line.text or "" for line in text_format.split_lines(types)}
        return self.FromText(values, names)

    def TextDiff(self, other: "Params") -> str:
        """Lists the fields that differ: this object's value after `>`, and `other`'s after `<`."""
        return "".join(printing.diff(self, other))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Params) and tree.equal(self, other)

    __hash__ = None  # type: ignore[assignment]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __len__(self) -> int:
        return len(self._fields)

    def __dir__(self) -> list[str]:
        return sorted(self._fields)

    def __str__(self) -> str:
        return printing.format_outline(self)

    def __deepcopy__(self, memo: object) -> "Self":
        return self.Copy()

    def __reduce__(self) -> tuple[Any, ...]:
        # Declared fields come back from the class, since their hints may not pickle.
        docs = {name: field.doc for name, field in self._fields.items() if field.hint is None}
        # A class from `bind_to_owner` is stored as the arguments that create it.
        cls, owner = vars(type(self)).get("_bound_from", (type(self), None))
        values = dict(vars(tree.clone(self, thaw=True) if self._constructor_edits else self))
        return _unpickle, (cls, owner, docs, values, self._frozen, sorted(self._assigned))


def _make_undo(slot: paths.Slot) -> Callable[[], object]:
    """Returns a function that restores the slot's current state."""
    if isinstance(slot.holder, dict) and not slot.exists:
        return functools.partial(slot.holder.pop, slot.key)
    return functools.partial(slot.put, slot.value)


def _unpickle(
    cls: Any,
    owner: type | None,
    docs: dict[str, str],
    values: dict[str, Any],
    frozen: bool,
    assigned: Iterable[str] = (),
) -> Any:
    """Rebuilds Params. Stored pickles call this by its name, with these arguments."""
    if owner is not None:
        cls = bind_to_owner(cls, owner)
    fields = {}
    for name in values:
        if name in docs:
            fields[name] = Field(None, docs[name])
        else:
            fields[name] = fields_of(cls)[name]
    if issubclass(cls, TypedParams):
        # A field that the class has gained since the pickle was written gets its default.
        for name, field in fields_of(cls).items():
            if name not in values:
                fields[name] = field
                values[name] = tree.clone(field.default)
    params = object.__new__(cls)
    params._reset(fields, values)
    params._assigned.update(assigned)
    params._frozen = frozen
    return params


class InstantiableParams(Params, Generic[T]):
    """Params that can instantiate the class that they configure.

    Args:
        cls: The class that `Instantiate` builds. It is stored in the field `cls`.
    """

    cls: type[T]

    def __init__(self, cls: type[T] | None = None) -> None:
        super().__init__()
        self.Define("cls", cls, "The class that `Instantiate` builds.")

    def Instantiate(self, **kwargs: Any) -> T:
        """Builds and returns `cls(self, **kwargs)`."""
        build: Callable[..., T] = self.cls
        return build(self, **kwargs)


class TypedParams(Params, metaclass=ParamsMeta):
    """Params whose fields are annotated class attributes, which editors and mypy can see.

    >>> from lingsched.hyperparams import field
    >>> class Clipping(TypedParams):
    ...     norm: float = field(1.0, gt=0, doc="The largest global norm.")
    >>> Clipping(norm=5.0)
    Clipping().Set(norm=5.0)

    A subclass changes a default by assigning to it. The field keeps its type, bounds and doc.

    >>> class Loose(Clipping):
    ...     norm = 10.0
    >>> Loose().norm
    10.0

    Args:
        **fields: Values to `Set`.
    """

    _is_typed = True
    _declared: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._declared = collect_fields(cls)
        cls.__doc__ = docstring_with_fields(cls)

    def __init__(self, /, **fields: Any) -> None:
        super().__init__()
        if isinstance(self, InstantiableParams):
            vars(self)["cls"] = type(self)._owner
        for name, field in fields_of(type(self)).items():
            self._fields[name] = field
            vars(self)[name] = tree.clone(field.default)
        if fields:
            self.Set(**as_builtin_containers(fields))

    def __repr__(self) -> str:
        return printing.format_code(self)


def as_builtin_containers(value: Any) -> Any:
    """Converts the lists and mappings that Hydra passes to a constructor, of its own types."""
    if isinstance(value, Mapping):
        return {key: as_builtin_containers(item) for key, item in value.items()}
    if isinstance(value, MutableSequence):
        return [as_builtin_containers(item) for item in value]
    return value


def CopyFieldsTo(
    from_p: Params,
    to_p: P,
    skip: str | Iterable[str] | None = None,
    ignore_unknown_keys: bool = False,
) -> P:
    """Copies every field but `cls` from one Params to another. The values are deep copies.

    Args:
        from_p: The Params to read.
        to_p: The Params to change.
        skip: The names of fields to leave out, or one name.
        ignore_unknown_keys: Leave out the fields that `to_p` lacks, which are otherwise an
            `AttributeError`.

    Returns:
        `to_p`.
    """
    names = set(from_p.GetKeys()) - _as_names(skip or ())
    if ignore_unknown_keys:
        names &= set(to_p.GetKeys())
    return CopyFieldsSubsetTo(from_p, to_p, names)


def CopyFieldsSubsetTo(from_p: Params, to_p: P, fields_to_set: str | Iterable[str]) -> P:
    """Copies some fields from one Params to another. The values are deep copies.

    Args:
        from_p: The Params to read.
        to_p: The Params to change.
        fields_to_set: Their names, or one name. `cls`, and any that `from_p` lacks, are left out.

    Returns:
        `to_p`.
    """
    names = _as_names(fields_to_set) - {"cls"}
    values = {name: tree.clone(value) for name, value in from_p.IterParams() if name in names}
    return to_p.Set(**values)


def _as_names(names: str | Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)
