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
    options.add_reading(parser)
    options.add_set(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    [params] = inputs.load_params([args.file], args)
    params = inputs.without_repeats(params)
    plan = params.Instantiate()  # A plan that cannot be built is refused, and not written.
    comments = _comments(args.file, plan.conversion)
    destination.write_config(params, args, inputs=[args.file], comments=comments)
    return ExitCode.OK


def _comments(file: str, conversion: Conversion | None) -> list[str]:
    """The lines that say where a plan came from, and what its source does not say."""
    if conversion is None:
        return []
    paragraphs = [
        f"From {Path(file).name}, read as a config of {conversion.tool}, "
        f"by the rules of {conversion.checked_against}.",
        *(f"Assumed {assumption}" for assumption in conversion.assumed),
        *conversion.left_out,
    ]
    # `plain` spells out any line break, which would end the comment.
    return [
        line
        for paragraph in paragraphs
        for line in textwrap.wrap(
            output.plain(paragraph),
            destination.COMMENT_WIDTH,
            subsequent_indent="  ",
            break_on_hyphens=False,
            break_long_words=False,
        )
    ]
