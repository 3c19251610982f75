"""Limits on input size, far above real use, and the checks that enforce them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lingsched.errors import ConfigError

__all__ = [
    "CONFIG_BYTES",
    "FILE_BYTES",
    "FILE_LINES",
    "LAST_STEP",
    "LOG_BYTES",
    "LOG_LINE_BYTES",
    "LOG_ROWS",
    "NESTING",
    "PARTS",
    "STEPS_ASKED",
    "UNZIPPED_BYTES",
    "VALUES",
]

FILE_BYTES = 32 * 2**20
"""Params text, before and after decompression. Lingvo's dumps of real experiments reach 2 MB."""

FILE_LINES = 1_000_000
"""Lines of Params text."""

CONFIG_BYTES = 2 * 2**20
"""A YAML or JSON config, or one value in Params text."""

LOG_BYTES = 256 * 2**20
"""A metric history in text, or a log that is one JSON document. Other logs are streamed."""

LOG_LINE_BYTES = 64 * 2**20
"""One line of a log."""

LOG_ROWS = 50_000_000
"""Rows of a log in text."""

UNZIPPED_BYTES = 64 * 2**20
"""The decompressed size of a gzipped file that is not streamed."""

NESTING = 64
"""Levels of lists, mappings and Params inside each other."""

PARTS = 100_000
"""Parts of a schedule, entries in a list, stages of a batch ramp; lines and commas in a config."""

VALUES = 2 * PARTS
"""Values in a config, counted after its YAML aliases are expanded."""

EXPANDED_CHARACTERS = 64 * 2**20
"""Characters in a YAML config's values and their paths, after its aliases are expanded."""

STEPS_ASKED = 10_000_000
"""Rows that one command prints."""

LAST_STEP = 2**62
"""Any step or length, so that sums of two still fit an int64."""


def check_limit(count: int, limit: int, unit: str, fix: str, source: str = "") -> None:
    """Raises a `ConfigError` if `count` is above `limit`. Every size check goes through this.

    Args:
        count: The size of the input.
        limit: The maximum size.
        unit: What is counted, in the plural. A limit in `bytes` is printed in MiB.
        fix: A sentence that tells the user what to do.
        source: The file and line, if known.
    """
    if count > limit:
        maximum = f"{limit // 2**20} MiB" if unit == "bytes" else f"{limit:,} {unit}"
        raise ConfigError(f"input exceeds the limit of {maximum}. {fix}", source=source)


def check_depth(depth: int, fix: str = "Flatten it", source: str = "") -> None:
    """Raises if `depth` is above `NESTING`."""
    check_limit(depth, NESTING, "levels of nesting", fix, source)


def check_config_size(text: str, file: str) -> None:
    """Rejects an oversized YAML, JSON or TOML text before any time is spent on parsing it."""
    fix = "Shorten it, for example with a CycleSchedule for parts that repeat"
    check_limit(len(text), CONFIG_BYTES, "bytes", fix, file)
    check_limit(text.count("\n") + text.count(","), PARTS, "lines and commas", fix, file)


class Budget:
    """Running totals for one input, which a parser updates as it expands that input.

    A short file can expand to billions of values through aliases, variables or shared objects. So
    each value is counted every time that it is reached, and the first one over a limit raises.

    Args:
        file: The input's name in errors, if it has one.
        fix: A sentence that tells the user what to do about an exceeded limit.
        max_depth: The maximum number of `nested` blocks open at once.
        max_values: The maximum total of values.
        max_characters: The maximum total of characters.
    """

    def __init__(
        self,
        file: str = "",
        fix: str = "Flatten or shorten it",
        *,
        max_depth: int = NESTING,
        max_values: int = VALUES,
        max_characters: int = sys.maxsize,
    ) -> None:
        self._file = file
        self._fix = fix
        self._max_depth = max_depth
        self._max_values = max_values
        self._max_characters = max_characters
        self._depth = 0
        self._values = 0
        self._characters = 0

    def source(self, line: int) -> str:
        """Returns `file:line`, or just the file if `line` is 0."""
        return f"{self._file}:{line}" if line else self._file

    def spend(self, line: int = 0, values: int = 1, characters: int = 0) -> None:
        """Adds to the totals, and raises with this `line` if either exceeds its limit."""
        self._values += values
        self._characters += characters
        if self._values > self._max_values or self._characters > self._max_characters:
            source = self.source(line)
            check_limit(self._values, self._max_values, "values", self._fix, source)
            check_limit(self._characters, self._max_characters, "characters", self._fix, source)

    @contextmanager
    def nested(self, line: int = 0) -> Iterator[None]:
        """Counts one more level of nesting for the duration of the block."""
        source = self.source(line)
        check_limit(self._depth + 1, self._max_depth, "levels of nesting", self._fix, source)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
