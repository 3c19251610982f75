"""Reads the rates that a run logged, for `analysis.audit` and `analysis.plot`."""

from lingsched.logs.log import Epochs, Log
from lingsched.logs.reading import read_log

__all__ = ["Epochs", "Log", "read_log"]
