"""Parses the arguments, runs a command, and turns bad input into exit code 2."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from absl.flags import argparse_flags

from lingsched import __version__
from lingsched.cli import audit, check, convert, diff, listing, output, plot, show, values
from lingsched.errors import ConfigError, MissingExtraError

_COMMANDS = {
    "show": show,
    "values": values,
    "check": check,
    "plot": plot,
    "diff": diff,
    "audit": audit,
    "convert": convert,
    "list": listing,
}


def _parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = argparse_flags.ArgumentParser(
        prog="lingsched",
        description="See a training schedule before launch, and check it.",
        epilog="Exit codes: 0 fine; 1 a check found something; 2 bad input.",
        inherited_absl_flags=None,
    )
    parser.add_argument("--version", action="version", version=f"lingsched {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or "").partition(": ")[2]
        command = commands.add_parser(
            name, help=summary, description=summary, inherited_absl_flags=None
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns its exit code."""
    parser, argv = _parser(), sys.argv[1:] if argv is None else argv
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.remark(f"warning: {message}")
            code: int = args.run(args)
        sys.stdout.flush()
    except (ConfigError, MissingExtraError) as error:
        output.remark(f"error: {error}")
        return 2
    except MemoryError:
        output.remark("error: the input does not fit in memory. Shorten it, or ask for fewer steps")
        return 2
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    return code
