"""Lists what the API reference shows, and the command line's flags, to pin a release.

make docs && python -m tests.released > tests/data/releases/VERSION.txt
"""

import argparse
import contextlib
import importlib
from pathlib import Path

INVENTORY = Path(__file__).parents[1] / "build" / "site" / "objects.inv"


def documented_names():
    """Returns the dotted name of each entry in the built API reference, aliases included."""
    from sphinx.util.inventory import InventoryFile

    inventory = InventoryFile.loads(INVENTORY.read_bytes(), uri="").data
    names = set()
    for kind, entries in inventory.items():
        # Sphinx also lists a class under its internal path, which links to the public one.
        if kind.startswith("py:") and kind != "py:module":
            names.update(name for name, entry in entries.items() if entry.uri.endswith(f"#{name}"))
    for module in inventory["py:module"]:
        # The adapter for Lingvo imports only beside it. The reference has its names anyway.
        with contextlib.suppress(ImportError):
            names.update(f"{module}.{name}" for name in importlib.import_module(module).__all__)
    return sorted(names)


def flags():
    """Returns each command and flag, with each value that the flag lists."""
    parser = importlib.import_module("lingsched.cli.main")._parser()
    [commands] = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    found = {"--version"} & parser._option_string_actions.keys()
    for command, command_parser in commands.choices.items():
        found.add(command)
        for action in command_parser._actions:
            for flag in action.option_strings:
                found.add(f"{command} {flag}")
                found.update(f"{command} {flag} {choice}" for choice in action.choices or ())
    return sorted(f"lingsched {flag}" for flag in found)


if __name__ == "__main__":
    print(*documented_names(), *flags(), sep="\n")
