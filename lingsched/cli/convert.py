"""`lingsched convert`."""

import argparse
from pathlib import Path

from lingsched import config
from lingsched.cli import inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.config import saving
from lingsched.errors import ConfigError

SUMMARY = "Write another tool's file, or a Lingvo dump, as a short config."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("file", help=options.CONFIG_HELP)
    parser.add_argument("-o", "--output", help="a .yaml or .json file (default: print YAML)")
    options.add_key(parser)
    options.add_set(parser)
    options.add_format(parser, "yaml")


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    [params] = inputs.load_params([args.file], args.key, [args.set])
    params = inputs.without_repeats(params)
    params.Instantiate()  # A plan that cannot be built is refused, and not written.
    if args.output is None:
        print(saving.to_text(params, as_json=args.format == "json"), end="")
        return ExitCode.OK
    target = Path(args.output)
    if target.exists() and target.samefile(args.file):
        raise ConfigError("is the file to convert, which would be lost. Name another", "--output")
    config.save(params, args.output)
    output.remark(f"wrote {args.output}")
    return ExitCode.OK
