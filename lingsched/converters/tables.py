"""Tables of converters, and the types that validate their arguments.

A converter is a function with the name and signature of another library's schedule. It returns the
equivalent Params.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from lingsched.errors import ConfigError, InvalidValueError, brief, error_path, suggest
from lingsched.hyperparams import checking
from lingsched.hyperparams.fields import FieldType
from lingsched.schedule import BaseSchedule

Params: TypeAlias = BaseSchedule.Params
Converter: TypeAlias = Callable[..., Params]

# Tools count in floats, which cannot represent every integer above this.
_MAX_EXACT_INT = 2**53


def _number(kind: type, expected: str, is_valid: Callable[[float], bool]) -> FieldType:
    def coerce(value: Any) -> Any:
        number = checking.coerce(value, kind, from_file=True)
        if not (math.isfinite(number) and is_valid(number)):
            raise InvalidValueError(expected, value)
        return number

    return FieldType(expected, coerce)


def int_range(low: int, high: int = _MAX_EXACT_INT) -> FieldType:
    """Returns the type of an integer from `low` to `high` inclusive, for use with `Annotated`."""
    return _number(int, f"a whole number from {low} to {high:,}", lambda x: low <= x <= high)


Positive = Annotated[float, _number(float, "above 0", lambda x: x > 0)]
NonNegative = Annotated[float, _number(float, "at least 0", lambda x: x >= 0)]
UnitInterval = Annotated[float, _number(float, "from 0 to 1", lambda x: 0 <= x <= 1)]
Count = Annotated[int, _number(int, "at least 0", lambda x: x >= 0)]
# Unlike `Count`, the next three have an upper bound.
NonNegativeInt = Annotated[int, int_range(0)]
PositiveInt = Annotated[int, int_range(1)]
IntOrAuto = Annotated[int, int_range(-1)]
"""A count, or -1 to let the tool choose."""


class ConverterTable(dict[str, Converter]):
    """One library's converters by name. Their annotations validate their arguments."""

    def __init__(self, library: str) -> None:
        super().__init__()
        self.library = library

    def register(self, converter: Converter) -> Converter:
        """Adds a converter under its function name. Use it as a decorator."""
        self[converter.__name__] = converter
        return converter

    def lookup(self, name: object) -> Converter:
        """Returns the converter with this name, or raises an error that suggests one."""
        if not isinstance(name, str) or name not in self:
            raise ConfigError(f"{brief(name)} is no {self.library} schedule: {suggest(name, self)}")
        return self[name]

    def convert(self, name: object, /, *args: Any, **kwargs: Any) -> Params:
        """Returns validated Params for a call of the library's schedule `name`."""
        converter = self.lookup(name)
        params = converter(**bind_arguments(converter, f"{self.library}'s {name}", args, kwargs))
        try:
            params.Instantiate()
        except ConfigError as error:
            raise ConfigError(f"{name} becomes {params.cls.__name__}, whose {error}") from error
        return params

    def convert_spec(self, spec: Any, /, *args: Any) -> Params:
        """Converts a nested schedule, which is written as `{"name": ..., "kwargs": ...}`."""
        if not _is_spec(spec):
            raise InvalidValueError('a mapping {"name": ..., "kwargs": {...}}', spec)
        return self.convert(spec["name"], *args, **spec.get("kwargs", {}))


def _is_spec(spec: Any) -> bool:
    if not isinstance(spec, Mapping) or "name" not in spec:
        return False
    return spec.keys() <= {"name", "kwargs"} and isinstance(spec.get("kwargs", {}), Mapping)


def _format_parameter(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}={parameter.default!r}"


def bind_arguments(
    converter: Converter, title: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns all of a converter's arguments by name, validated and with the defaults filled in."""
    signature = inspect.signature(converter)
    parameters = signature.parameters.values()
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        expected = ", ".join(map(_format_parameter, parameters))
        raise ConfigError(f"{title} takes ({expected}): {error}") from None
    bound.apply_defaults()
    arguments = {}
    for parameter in parameters:
        name = parameter.name
        with error_path(name):
            value = bound.arguments[name]
            arguments[name] = checking.coerce(value, parameter.annotation, from_file=True)
    return arguments
