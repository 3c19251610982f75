"""`lingsched convert`."""

import argparse
import textwrap
from pathlib import Path

from lingsched.cli import destination, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.plan import Conversion

SUMMARY = "Write another tool's file, or a Lingvo dump, as a short config."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("file", help=options.CONFIG_HELP)
    destination.add_config_options(parser)
    options.add_config_options(parser)
    options.add_set(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    [params] = inputs.load_params([args.file], args)
    params = inputs.drop_nested_schedules(params)
    plan = params.Instantiate()  # A plan that cannot be built is refused, and not written.
    comments = _header_comments(args.file, plan.conversion)
    destination.write_config(params, args, inputs=[args.file], comments=comments)
    return ExitCode.OK


def _header_comments(file: str, conversion: Conversion | None) -> list[str]:
    """Returns the comment lines that give a plan's source and assumptions."""
    if conversion is None:
        return []
    paragraphs = [
        f"From {Path(file).name}, {inputs.describe_source(conversion)}.",
        *(f"Assumed {assumption}" for assumption in conversion.assumed),
    ]
    # A line break would end the comment, so it is escaped.
    return [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(
            output.escape(paragraph),
            destination.COMMENT_WIDTH,
            subsequent_indent="  ",
            break_on_hyphens=False,
            break_long_words=False,
        )
    ]
