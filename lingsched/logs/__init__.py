"""Reads the rates that a run logged, for `analysis.audit` and `analysis.plot`."""

from lingsched.logs.reading import Log, read_log

__all__ = ["Log", "read_log"]
