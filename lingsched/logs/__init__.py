"""Reads the rates that a run logged, for `analysis.audit` and `analysis.plot`."""

from lingsched.logs.formats import read_table
from lingsched.logs.log import Epochs, Log
from lingsched.logs.reading import read_log, read_logs
from lingsched.logs.table import Table

__all__ = ["Epochs", "Log", "Table", "read_log", "read_logs", "read_table"]
