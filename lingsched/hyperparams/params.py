"""The public Params classes."""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar, overload

from lingsched.hyperparams import literals, printing, tree
from lingsched.hyperparams import text as text_format
from lingsched.hyperparams.fields import Field

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
P = TypeVar("P", bound="Params")

_TYPES_SEPARATOR = "\n\n\n"


class Params(tree.Node):
    """A tree of named values, in which a misspelt name is an error.

    >>> p = Params()
    >>> p.Define("boundaries", [10, 20], "Where the rate drops.")
    >>> print(p.Set(**{"boundaries[1]": 30}).ToText(), end="")
    boundaries : [10, 30]
    """

    def Define(self, name: str, default_value: Any, description: str) -> None:
        """Adds a field that takes any value."""
        self._require_mutable()
        if not isinstance(name, str) or not re.fullmatch(r"[a-z_][a-z0-9_]*", name):
            raise ValueError(f"A field's name has only a-z, 0-9 and _, no digit first: {name!r}")
        if name in self._fields or name in tree.Node.__slots__:
            raise AttributeError(f"Parameter {name} is already defined")
        self._fields[name] = Field(default_value, description)
        vars(self)[name] = default_value

    def Set(self, /, **kwargs: Any) -> "Self":
        """Sets fields by name or path, such as `schedules[0].limit`: all of them, or none."""
        self._require_mutable()
        undo = []
        try:
            for path, value in kwargs.items():
                slot = tree.locate(self, path)
                is_new = isinstance(slot.holder, dict) and slot.key not in slot.holder
                restore = functools.partial(slot.holder.pop, slot.key) if is_new else None
                restore = restore or functools.partial(slot.put, slot.value)
                slot.put(value)
                undo.append(restore)
        except Exception:
            for restore in reversed(undo):
                restore()
            raise
        return self

    def Get(self, name: str) -> Any:
        """The value at a name or path."""
        return tree.locate(self, name).value

    def Delete(self, *args: str) -> "Self":
        """Removes fields by name or path."""
        self._require_mutable()
        slots = [tree.locate(self, path) for path in args]
        for slot in slots:
            slot.require_mutable()
        for slot in slots:
            if isinstance(slot.holder, Params):
                del slot.holder._fields[slot.key], vars(slot.holder)[slot.key]
            else:
                del slot.holder[slot.key]
        return self

    def ParamIsSet(self, key: str) -> bool:
        """Whether the field holds anything but None."""
        return self.Get(key) is not None

    def GetKeys(self) -> list[str]:
        """The names of the fields, in the order of their definition."""
        return list(vars(self))

    def IterParams(self) -> Iterator[tuple[str, Any]]:
        """The names and values of the fields."""
        yield from list(vars(self).items())

    def Copy(self) -> "Self":
        """A deep copy."""
        return typing.cast("Self", tree.clone(self))

    def MergeCommonKeysFrom(self, other: "Params") -> "Self":
        """Copies the fields that both have, `cls` aside."""
        return CopyFieldsTo(other, self, ignore_unknown_keys=True)

    def Freeze(self) -> None:
        """Makes these Params, and all Params inside them, immutable."""
        for _, node in tree.nodes(self):
            node._frozen = True

    def IsImmutable(self) -> bool:
        """Whether `Freeze` was called."""
        return self._frozen

    def Visit(
        self,
        visit_fn: Callable[[str, Any], object],
        enter_fn: Callable[[str, Any], bool] | None = None,
        exit_fn: Callable[[str, Any], object] | None = None,
    ) -> None:
        """Calls `visit_fn(path, value)` on each leaf, and each container that `enter_fn` skips."""
        tree.visit("", self, visit_fn, enter_fn or (lambda *_: True), exit_fn or (lambda *_: None))

    @overload
    def ToText(self, include_types: Literal[False] = False, separator: str = ":") -> str: ...
    @overload
    def ToText(
        self, include_types: Literal[True], separator: str = ":"
    ) -> tuple[str, dict[str, str]]: ...
    def ToText(self, include_types: bool = False, separator: str = ":") -> Any:
        """One sorted `key : value` line a leaf; with `include_types`, also each leaf's type."""
        leaves = sorted(printing.leaves(self), key=lambda leaf: leaf[0])
        text = "".join(f"{key} {separator} {literals.write(value)}\n" for key, value in leaves)
        types = {key: type(value).__name__ for key, value in leaves}
        return (text, types) if include_types else text

    def ToTextWithTypes(self) -> str:
        """`ToText`, two blank lines, and a `key : type` line for each leaf."""
        text, types = self.ToText(include_types=True)
        return text + "\n\n" + "".join(f"{key} : {name}\n" for key, name in types.items())

    def FromText(self, text: str, type_overrides: Mapping[str, str] | None = None) -> "Self":
        """Sets fields from `key : value` lines. If any line fails, nothing changes.

        Args:
            text: What `ToText` wrote, here or in Lingvo, or some of its lines.
            type_overrides: Type names by key, for fields made by `Define` that hold None.
        """
        lines = text_format.split(text)
        for target in (self.Copy(), self):
            text_format.assign(target, lines, type_overrides or {})
        return self

    def FromTextWithTypes(self, text: str) -> "Self":
        """Reads what `ToTextWithTypes` wrote."""
        values, found, types = text.replace("\r\n", "\n").rpartition(_TYPES_SEPARATOR)
        if not found:
            return self.FromText(text)
        return self.FromText(values, {t.key: t.text or "" for t in text_format.split(types)})

    def TextDiff(self, other: "Params") -> str:
        """The fields that differ: ours after `>`, the other's after `<`."""
        return "".join(printing.diff(self, other))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Params) and literals.same(self, other)

    __hash__ = None  # type: ignore[assignment]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __len__(self) -> int:
        return len(self._fields)

    def __dir__(self) -> list[str]:
        return sorted(self._fields)

    def __str__(self) -> str:
        return printing.outline(self)

    def __deepcopy__(self, memo: object) -> "Self":
        return self.Copy()

    def __reduce__(self) -> tuple[Any, ...]:
        # Declared fields come back from the class, since their hints may not pickle.
        docs = {name: field.doc for name, field in self._fields.items() if field.hint is None}
        cls = type(self)
        origin = vars(cls).get("_bound_from", (cls, None))
        return _unpickle, (*origin, docs, dict(vars(self)), self._frozen)


def _unpickle(
    cls: Any, owner: type | None, docs: dict[str, str], values: dict[str, Any], frozen: bool
) -> Any:
    cls = _bind(cls, owner) if owner else cls
    declared = _declared_fields(cls) if issubclass(cls, TypedParams) else {}
    fields = {n: Field(None, docs[n]) if n in docs else declared[n] for n in values}
    params = object.__new__(cls)
    params._reset(fields, values)
    params._frozen = frozen
    return params


class InstantiableParams(Params, Generic[T]):
    """Params that know the class which they configure."""

    cls: type[T]

    def __init__(self, cls: type[T] | None = None) -> None:
        super().__init__()
        self.Define("cls", cls, "The class that `Instantiate` builds.")

    def Instantiate(self, **kwargs: Any) -> T:
        """Builds `cls(self, **kwargs)`."""
        build: Callable[..., T] = self.cls
        return build(self, **kwargs)


class _Nested(type):
    """Lets a class nested as `Owner.Params` know through which subclass it was reached."""

    _owner: type | None = None

    def __set_name__(cls, owner: type, name: str) -> None:
        if name == "Params":
            cls._owner = owner

    if not TYPE_CHECKING:

        def __get__(cls, instance, owner):
            return cls if cls._owner in (None, owner) else _bind(cls, owner)


@functools.cache
def _bind(cls: type, owner: type) -> Any:
    """The Params class of `owner`, which inherits `cls` without declaring one of its own."""
    namespace = {
        "_owner": owner,
        "_bound_from": (cls, owner),
        "__module__": owner.__module__,
        "__qualname__": f"{owner.__qualname__}.Params",
    }
    return _Nested("Params", (cls,), namespace)


class TypedParams(Params, metaclass=_Nested):
    """Params whose fields are annotated class attributes, which editors and mypy can see.

    >>> from lingsched.hyperparams import field
    >>> class Clipping(TypedParams):
    ...     norm: float = field(1.0, gt=0, doc="The largest global norm.")
    >>> Clipping().Set(norm=5.0)
    Clipping().Set(norm=5.0)
    """

    _declared: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._declared = {}
        for name in inspect.get_annotations(cls):
            if not name.startswith("_"):
                value = vars(cls).get(name, Field(None, "", required=True))
                cls._declared[name] = value if isinstance(value, Field) else Field(value, "")
                if name in vars(cls):
                    delattr(cls, name)

    def __init__(self) -> None:
        super().__init__()
        if isinstance(self, InstantiableParams):
            self._store("cls", type(self)._owner)
        for name, field in _declared_fields(type(self)).items():
            self._fields[name] = field
            vars(self)[name] = tree.clone(field.default)

    def __repr__(self) -> str:
        return printing.code(self)


@functools.cache
def _declared_fields(cls: type) -> dict[str, Field]:
    """Resolved on first use, when the names in postponed annotations exist."""
    hints = typing.get_type_hints(cls, include_extras=True)
    return {
        name: dataclasses.replace(field, hint=hints[name])
        for base in reversed(cls.__mro__)
        for name, field in vars(base).get("_declared", {}).items()
    }


def CopyFieldsTo(
    from_p: Params,
    to_p: P,
    skip: str | Iterable[str] | None = None,
    ignore_unknown_keys: bool = False,
) -> P:
    """Copies every field but `cls` and those in `skip`, and returns `to_p`."""
    skipped = {"cls", *([skip] if isinstance(skip, str) else skip or ())}
    names = [n for n in vars(from_p) if n not in skipped and (n in to_p or not ignore_unknown_keys)]
    return CopyFieldsSubsetTo(from_p, to_p, names)


def CopyFieldsSubsetTo(from_p: Params, to_p: P, fields_to_set: str | Iterable[str]) -> P:
    """Copies those of the named fields that `from_p` has, and returns `to_p`."""
    names = {fields_to_set} if isinstance(fields_to_set, str) else set(fields_to_set)
    return to_p.Set(**{n: tree.clone(v) for n, v in from_p.IterParams() if n in names - {"cls"}})
