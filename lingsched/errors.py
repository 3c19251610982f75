"""The errors that bad input raises, and the means of saying where it was."""

import difflib
import importlib
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType

__all__ = [
    "BackendError",
    "ConfigError",
    "InvalidValueError",
    "MissingExtraError",
    "UnknownFieldError",
]

UNKNOWN = "..."
"""Stands in an override for a value that only the user knows."""


class ConfigError(ValueError):
    """Bad input: a field, a file or an argument. Its text names the place, the cause and the fix.

    >>> print(ConfigError("must be above 0, got -5", "total_steps", "plan.yaml:8"))
    plan.yaml:8: total_steps must be above 0, got -5

    Attributes:
        problem: The cause and the fix. Given with a path, it continues the sentence that the path
            begins: `must be above 0, got -5`.
        path: The field, such as `schedules[1].total_steps`.
        source: The file and line, or the argument, that the value came from.
        answers: The overrides that would settle it, by path. Most values are `UNKNOWN`.
    """

    def __init__(
        self,
        problem: str,
        path: str = "",
        source: str = "",
        answers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path
        self.source = source
        self.answers = dict(answers or {})
        # A problem that came with no path is a whole sentence, so a later path gets a colon.
        self._joint = " " if path else ": "

    def __str__(self) -> str:
        text = f"{self.path}{self._joint}{self.problem}" if self.path else self.problem
        return f"{self.source}: {text}" if self.source else text


class InvalidValueError(ConfigError):
    """A value of the wrong kind. The code that knows the field's path adds it on the way up.

    Args:
        expected: What it should be, to follow the words `must be`.
        value: What it is.
        fix: A sentence on how to fix it, if `expected` does not say enough.
    """

    def __init__(self, expected: str, value: object, fix: str = "") -> None:
        problem = f"must be {expected}, got {brief(value)}"
        super().__init__(f"{problem}. {fix}" if fix else problem)
        self._joint = " "

    def __reduce__(self) -> tuple[object, ...]:
        # The value is not kept, and might not pickle. A plain ConfigError has the same text.
        return ConfigError, (self.problem,), vars(self)


class UnknownFieldError(ConfigError, AttributeError):
    """A name that the Params do not define. Lingvo programs catch it as an `AttributeError`."""


class FieldNameError(ConfigError, AssertionError):
    """A name that no field can have. Lingvo programs catch it as an `AssertionError`."""


class BackendError(ConfigError, TypeError):
    """A step, or a schedule, that the chosen framework cannot evaluate."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message has the command that installs it."""


def join(prefix: str, path: str) -> str:
    """The path of `path` inside `prefix`."""
    if not prefix or not path or path.startswith("["):
        return prefix + path
    return f"{prefix}.{path}"


def is_within(path: str, outer: str) -> bool:
    """Whether `path` is the field `outer`, or lies inside it."""
    return path == outer or path.startswith((outer + ".", outer + "["))


@contextmanager
def error_path(prefix: str) -> Iterator[None]:
    """Places any `ConfigError` from the block inside the field `prefix`."""
    try:
        yield
    except ConfigError as error:
        error.path = join(prefix, error.path)
        raise


@contextmanager
def error_source(source: object) -> Iterator[None]:
    """Blames `source` for any `ConfigError` from the block that names none."""
    try:
        yield
    except ConfigError as error:
        error.source = error.source or str(source)
        raise


@contextmanager
def offering_record() -> Iterator[None]:
    """Adds to the refusal of another tool's config or log the way that needs neither."""
    try:
        yield
    except ConfigError as error:
        if not (error.problem.startswith("cannot be read") or error.source.startswith("override")):
            error.problem = (
                f"{error.problem.removesuffix('.')}{'' if error.problem.endswith('?') else '.'} "
                "For any PyTorch trainer, `lingsched record -o run.jsonl -- COMMAND` and then "
                "`lingsched infer run.jsonl` give the exact rates and their plan"
            )
        raise


def attach_source(error: ConfigError, sources: Mapping[str, str]) -> None:
    """Gives an error that has no source that of its field, or of the nearest field around it.

    Args:
        error: What to change.
        sources: `file:line` or an override, by path. The empty path has the file.
    """
    if not error.source:
        around = [path for path in sources if is_within(error.path, path)]
        error.source = sources.get(max(around, key=len, default=""), "")


@contextmanager
def attaching_sources(sources: Mapping[str, str]) -> Iterator[None]:
    """Applies `attach_source` to any `ConfigError` from the block."""
    try:
        yield
    except ConfigError as error:
        attach_source(error, sources)
        raise


def brief(value: object) -> str:
    """A `repr` that is short enough for a message."""
    printer = reprlib.Repr()
    printer.maxstring = printer.maxother = 80
    printer.maxlist = printer.maxtuple = 12
    printer.maxlevel = 3
    return printer.repr(value)


def closest(name: object, known: Iterable[str], similarity: float = 0.6) -> str | None:
    """The known name that `name` may be a misspelling of, in any letter case.

    Args:
        name: What the user wrote.
        known: The names that there are.
        similarity: From 0 to 1, how alike the two must be.
    """
    by_lower_case = {option.lower(): option for option in known}
    written = str(name).lower()[:100]  # Matching takes quadratic time.
    matches = difflib.get_close_matches(written, by_lower_case, n=1, cutoff=similarity)
    return by_lower_case[matches[0]] if matches else None


def guess(name: object, known: Iterable[str]) -> str:
    """`did you mean X? ` for the known name that is closest, or nothing."""
    likely = closest(name, known)
    return "" if likely is None else f"did you mean {likely}? "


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
            f"It comes with lingsched's extra `{extra}`: in a checkout, pip install '.[{extra}]'"
        ) from error
