"""Regular expressions that select weights by their paths."""

import re
import warnings
from collections.abc import Iterable, Sequence

from lingsched.errors import InvalidValueError, brief, error_path

# The attributes in which activation checkpointing, `torch.compile` and FSDP1 keep what they wrap.
_WRAPPERS = ("_checkpoint_wrapped_module", "_orig_mod", "_fsdp_wrapped_module")
# That of `DistributedDataParallel`. It is also an ordinary name, so it counts only at the start.
_DDP_WRAPPER = "module"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compiles a user's pattern, or raises a `ConfigError` that says why it is invalid."""
    try:
        return re.compile(pattern)
    # The last two come from a huge repeat count, and from deeply nested groups.
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise InvalidValueError("a regular expression", pattern, str(error)) from None


def unwrapped(path: str, keep: str = "") -> str:
    """Returns a weight's path without the names that PyTorch's wrappers insert.

    Args:
        path: The path in the wrapped model.
        keep: A pattern. A wrapper that it spells out stays in the path, so that it still matches.
    """
    names = [name for name in path.split(".") if name not in _WRAPPERS or name in keep]
    # A pattern such as `conv_module` does not name the wrapper.
    if _DDP_WRAPPER in re.split(r"\\[Ab]|\W", keep):
        return ".".join(names)
    return ".".join(names).removeprefix(f"{_DDP_WRAPPER}.")


def search(pattern: str, path: str) -> re.Match[str] | None:
    """Returns the first match of a pattern in a weight's path."""
    path = unwrapped(path, keep=pattern)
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
