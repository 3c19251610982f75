"""Reads the rates that a run logged, for `analysis.audit`, `analysis.infer` and `analysis.plot`."""

from lingsched.logs.log import Epochs, Log
from lingsched.logs.reading import read_log, read_logs

__all__ = ["Epochs", "Log", "read_log", "read_logs"]
