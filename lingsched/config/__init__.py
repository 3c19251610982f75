"""Reads and writes plans as files."""

from lingsched.config.loading import load
from lingsched.config.saving import save

__all__ = ["load", "save"]
