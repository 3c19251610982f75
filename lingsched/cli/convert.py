"""`convert`: Write another tool's file, or a Lingvo dump, as a short config."""

import argparse
from pathlib import Path

import lingsched
from lingsched.cli import options, output
from lingsched.config import saving
from lingsched.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("file", help=options.CONFIG_HELP)
    parser.add_argument("-o", "--output", help="a .yaml or .json file (default: print YAML)")
    options.add_set(parser)
    options.add_format(parser, "yaml")


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    p = options.without_repeats(lingsched.load(args.file, args.set))
    p.Instantiate()
    if args.output is None:
        print(saving.to_text(p, as_json=args.format == "json"), end="")
        return 0
    if Path(args.output).exists() and Path(args.output).samefile(args.file):
        raise ConfigError("is the file to convert, which would be lost. Name another", "--output")
    lingsched.save(p, args.output)
    output.remark(f"wrote {args.output}")
    return 0
