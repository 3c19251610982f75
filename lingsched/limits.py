"""Bounds on input, far above real use, that turn a runaway file into an error."""

FILE_BYTES = 32 * 2**20
"""A Lingvo dump, also after unzipping. Real ones reach 2 MB."""

CONFIG_BYTES = 2 * 2**20
"""A YAML or JSON config, or one value in Params text."""

LOG_BYTES = 256 * 2**20
"""A run's log in text, also after unzipping: about 10 million rows of CSV."""

NESTING = 64
"""Levels of lists, mappings and Params inside each other."""

VALUES = 500_000
"""Values in a config, counted after its YAML aliases are expanded."""

PARTS = 50_000
"""Entries in one list: parts, boundaries, phases, restarts or stages of a batch ramp."""

STEPS_ASKED = 10_000_000
"""Rows that one command prints."""

LAST_STEP = 2**62
"""Any step or length, so that sums of two still fit an int64."""
