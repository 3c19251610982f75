"""Limits on input size, far above real use, that turn a runaway file into an error."""

__all__ = [
    "CONFIG_BYTES",
    "FILE_BYTES",
    "FILE_LINES",
    "LAST_STEP",
    "LOG_BYTES",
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
"""A run's log or a metric history in text: about 10 million rows."""

UNZIPPED_BYTES = 64 * 2**20
"""The decompressed size of any gzipped file."""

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
