"""The errors that bad input raises, and the means of saying where it was."""

import difflib
import importlib
import reprlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class ConfigError(ValueError):
    """Bad input: a field, a file or an argument.

    Attributes:
        problem: The cause and the fix. Given with a path, it continues the sentence that the path
            begins: `must be above 0, got -5`.
        path: The field, such as `schedules[1].total_steps`.
        source: The file and line, or the argument, that the value came from.
    """

    def __init__(self, problem: str, path: str = "", source: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path
        self.source = source
        self._joint = " " if path else ": "

    def __str__(self) -> str:
        text = f"{self.path}{self._joint}{self.problem}" if self.path else self.problem
        return f"{self.source}: {text}" if self.source else text


class InvalidValueError(ConfigError):
    """A problem with a value whose path is not known yet: an enclosing `under` supplies it."""

    def __init__(self, expected: str, value: object, fix: str = "") -> None:
        super().__init__(f"must be {expected}, got {brief(value)}{fix and '. '}{fix}")
        self._joint = " "

    def __reduce__(self) -> tuple[object, ...]:
        return ConfigError, (self.problem,), vars(self)


class UnknownFieldError(ConfigError, AttributeError):
    """A name that the Params do not define. Lingvo programs catch it as an `AttributeError`."""


class BackendError(ConfigError, TypeError):
    """A step, or a schedule, that the chosen framework cannot evaluate."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def join(prefix: str, path: str) -> str:
    """The path of `path` inside `prefix`."""
    if not prefix or not path or path.startswith("["):
        return prefix + path
    return f"{prefix}.{path}"


@contextmanager
def under(prefix: str) -> Iterator[None]:
    """Places any `ConfigError` from the block inside the field `prefix`."""
    try:
        yield
    except ConfigError as error:
        error.path = join(prefix, error.path)
        raise


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Blames `source` for any `ConfigError` from the block that names none."""
    try:
        yield
    except ConfigError as error:
        error.source = error.source or str(source)
        raise


def brief(value: object) -> str:
    """A `repr` that is short enough for a message."""
    printer = reprlib.Repr()
    printer.maxstring = printer.maxother = 80
    printer.maxlist = printer.maxtuple = 12
    printer.maxlevel = 3
    return printer.repr(value)


def guess(name: object, known: Iterable[str]) -> str:
    """`did you mean X? ` for the known name that is closest, or nothing."""
    by_case = {option.lower(): option for option in known}
    close = difflib.get_close_matches(str(name).lower()[:100], by_case, n=1)
    return f"did you mean {by_case[close[0]]}? " if close else ""


def suggest(name: object, known: Collection[str]) -> str:
    """The end of a message about an unknown name: the likely one, and all that there are."""
    return f"{guess(name, known)}Choose from: {', '.join(sorted(known))}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} is needed here ({error}). "
            f"Install it from a lingsched checkout with: pip install '.[{extra}]'"
        ) from error
