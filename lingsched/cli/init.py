"""`lingsched init`."""

import argparse
import os
from pathlib import Path

import lingsched
from lingsched._io import files
from lingsched.cli import destination
from lingsched.cli.output import ExitCode
from lingsched.errors import ConfigError, brief, suggest

SUMMARY = "Write a commented starter plan, or a published recipe."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("recipe", nargs="?", default="starter", help=", ".join(_recipes()))
    parser.add_argument("-o", "--output", help="a new .yaml file (default: -, to print it)")


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    recipes = _recipes()
    name = Path(args.recipe).stem.lower().replace("-", "_")
    if name not in recipes:
        problem = f"There is no recipe {brief(args.recipe)}. To write a file of that name, put -o"
        raise ConfigError(f"{problem} before it. {suggest(name, recipes)}")
    if not destination.is_stdout(args.output):
        if os.path.isfile(files.file_written_as(args.output)):
            raise ConfigError("exists already. Remove it, or name another file", source=args.output)
        if Path(args.output).suffix.lower() not in ("", ".yaml", ".yml"):
            raise ConfigError(
                "would hold YAML, with comments. Name a .yaml file", source=args.output
            )
    destination.write(recipes[name].read_bytes(), args.output, inputs=[])
    return ExitCode.OK


def _recipes() -> dict[str, Path]:
    # setup.py installs the repository's `configs` as `_recipes`. A checkout has only the original.
    package = Path(lingsched.__file__).parent
    folder = package / "_recipes" if (package / "_recipes").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
