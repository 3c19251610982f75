"""The `lingsched` command: argument parsing and printing only."""

from lingsched.cli.main import main

__all__ = ["main"]
