"""Regular expressions that select weights by their paths."""

import re
import warnings
from collections.abc import Iterable, Sequence

from lingsched.errors import InvalidValueError, brief, error_path


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compiles a user's pattern, or raises a `ConfigError` that says why it is invalid."""
    try:
        return re.compile(pattern)
    # The last two come from a huge repeat count, and from deeply nested groups.
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise InvalidValueError("a regular expression", pattern, str(error)) from None


def search(pattern: str, path: str) -> re.Match[str] | None:
    """Returns the first match of a pattern in a weight's path."""
    # PyTorch joins a path with dots, and its config may be shared with frameworks that use `/`.
    return re.search(pattern, path) or re.search(pattern, path.replace(".", "/"))


class Exclusion:
    """Which weights get neither decay nor a trust ratio.

    Args:
        patterns: One regular expression or several, to search for in each weight's path.
    """

    def __init__(self, patterns: str | Iterable[str] | None) -> None:
        if isinstance(patterns, str):
            patterns = [patterns]
        self.patterns = list(patterns or ())
        for index, pattern in enumerate(self.patterns):
            with error_path(f"exclude[{index}]"):
                compile_pattern(pattern)

    def covers(self, path: str) -> bool:
        """Returns whether any of the patterns is found in a weight's path."""
        return any(search(pattern, path) for pattern in self.patterns)

    def warn_of_unused(self, paths: Sequence[str], field: str = "exclude") -> None:
        """Warns about each pattern that matches none of `paths`. The warning names `field`."""
        for pattern in self.patterns:
            if not any(search(pattern, path) for path in paths):
                message = (
                    f"{field}: {pattern!r} matches no weight. The weights are {brief(list(paths))}."
                )
                warnings.warn(message, stacklevel=3)
