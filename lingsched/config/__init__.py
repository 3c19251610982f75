"""Reads and writes plans as files and as mappings."""

from lingsched.config.loading import from_dict, load
from lingsched.plan.file_format.saving import save, to_dict

__all__ = ["from_dict", "load", "save", "to_dict"]
