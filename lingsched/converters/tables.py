"""Tables of functions that have another library's signatures, and give Params."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from lingsched.errors import ConfigError, InvalidValueError, brief, suggest, under
from lingsched.hyperparams import checking
from lingsched.hyperparams.fields import Kind
from lingsched.schedule import BaseSchedule

Params: TypeAlias = BaseSchedule.Params
Row: TypeAlias = Callable[..., Params]


def _number(kind: type, expected: str, holds: Callable[[float], bool]) -> Kind:
    def conform(value: Any) -> Any:
        number = checking.conform(value, kind, from_file=True)
        if not (math.isfinite(number) and holds(number)):
            raise InvalidValueError(expected, value)
        return number

    return Kind(expected, conform)


Positive = Annotated[float, _number(float, "above 0", lambda x: x > 0)]
NonNegative = Annotated[float, _number(float, "at least 0", lambda x: x >= 0)]
Count = Annotated[int, _number(int, "at least 0", lambda x: x >= 0)]
Share = Annotated[float, _number(float, "from 0 to 1", lambda x: 0 <= x <= 1)]


class Table(dict[str, Row]):
    """A library's schedules by name. A row's annotations check its arguments."""

    def __init__(self, library: str) -> None:
        super().__init__()
        self.library = library

    def row(self, function: Row) -> Row:
        """Adds a function under its own name."""
        self[function.__name__] = function
        return function

    def find(self, name: object) -> Row:
        """The row with this name."""
        if not isinstance(name, str) or name not in self:
            raise ConfigError(f"{brief(name)} is no {self.library} schedule: {suggest(name, self)}")
        return self[name]

    def convert(self, name: object, /, *args: Any, **kwargs: Any) -> Params:
        """The Params for a call of the library's schedule `name`, checked."""
        row = self.find(name)
        params = row(**bind(row, f"{self.library}'s {name}", args, kwargs))
        try:
            params.Instantiate()
        except ConfigError as error:
            raise ConfigError(f"{name} becomes {params.cls.__name__}, whose {error}") from error
        return params

    def nested(self, spec: Any, /, *args: Any) -> Params:
        """Converts `{"name": ..., "kwargs": ...}`."""
        if not _is_spec(spec):
            raise InvalidValueError('a mapping {"name": ..., "kwargs": {...}}', spec)
        return self.convert(spec["name"], *args, **spec.get("kwargs", {}))


def _is_spec(spec: Any) -> bool:
    if not isinstance(spec, Mapping) or "name" not in spec:
        return False
    return spec.keys() <= {"name", "kwargs"} and isinstance(spec.get("kwargs", {}), Mapping)


def _written(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}={parameter.default!r}"


def bind(row: Row, title: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of a row's arguments by name, with defaults, each in the type of its annotation."""
    signature = inspect.signature(row)
    parameters = signature.parameters.values()
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = ", ".join(_written(parameter) for parameter in parameters)
        raise ConfigError(f"{title} takes ({takes}): {error}") from None
    bound.apply_defaults()
    arguments = {}
    for parameter in parameters:
        name = parameter.name
        with under(name):
            value = bound.arguments[name]
            arguments[name] = checking.conform(value, parameter.annotation, from_file=True)
    return arguments
