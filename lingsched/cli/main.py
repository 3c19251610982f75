"""Parses the arguments, runs a command, and turns bad input into exit code 2."""

import argparse
import importlib
import shlex
import sys
import warnings
from collections.abc import Iterable, Sequence

from absl.flags import argparse_flags

from lingsched import __version__
from lingsched._io import storage
from lingsched.cli import output, streams
from lingsched.cli.output import ExitCode
from lingsched.errors import ConfigError, MissingExtraError

# Each command's module in this folder, which has `SUMMARY`, `add_arguments` and `run`.
_COMMANDS = {
    "init": "init",
    "show": "show",
    "values": "values",
    "check": "check",
    "plot": "plot",
    "diff": "diff",
    "branch": "branch",
    "record": "record",
    "audit": "audit",
    "infer": "infer",
    "forecast": "forecast",
    "convert": "convert",
    "list": "listing",
}


def _parser(names: Iterable[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Returns a parser for these commands, and imports their modules."""
    # Without `inherited_absl_flags=None`, absl adds the flags of every library that is imported.
    parser: argparse.ArgumentParser = argparse_flags.ArgumentParser(
        prog="lingsched",
        description="See a training schedule before launch, and check it.",
        epilog="Exit codes: 0 success; 1 a check found something; 2 bad input, or no verdict.",
        inherited_absl_flags=None,
    )
    parser.add_argument("--version", action="version", version=f"lingsched {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        module = importlib.import_module(f"lingsched.cli.{_COMMANDS[name]}")
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, inherited_absl_flags=None
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the `lingsched` command in this process. Results go to stdout, and messages to stderr.

    Args:
        argv: The arguments after the program's name, such as `["show", "plan.yaml"]`. By default,
            those of the process.

    Returns:
        The exit code: 0 on success, 1 if a check found something, 2 for bad input or a result
        that cannot be written, and 130 after Ctrl-C. `record` passes on its command's.

    Raises:
        SystemExit: After `--help` or `--version`, and for arguments that cannot be parsed.
    """
    with streams.guard_streams():
        return int(_run_and_report(sys.argv[1:] if argv is None else argv))


def _run_and_report(argv: Sequence[str]) -> int:
    try:
        return _run(argv)
    except (ConfigError, MissingExtraError, streams.StdoutError) as error:
        output.print_note(f"error: {error}")
        if flags := getattr(error, "flags", None):
            end = argv.index("--") if "--" in argv else len(argv)
            output.print_note(
                f"that is: lingsched {shlex.join([*argv[:end], *flags, *argv[end:]])}"
            )
        return ExitCode.BAD_INPUT
    except MemoryError:
        output.print_note(
            "error: the input does not fit in memory. Shorten it, or ask for fewer steps"
        )
        return ExitCode.BAD_INPUT
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED


def _run(argv: Sequence[str]) -> int:
    if not argv:
        _parser().print_help(sys.stderr)
        return ExitCode.BAD_INPUT
    # A command loads only its own module. The help, and a misspelt command, need them all.
    names = [argv[0]] if argv[0] in _COMMANDS else _COMMANDS
    try:
        args = _parser(names).parse_args(argv)
    finally:
        sys.stdout.flush()  # `--help` and `--version` print, and then raise `SystemExit`.
    with warnings.catch_warnings(), storage.tracking_reads():
        warnings.showwarning = _show_warning
        code: int = args.run(args)
    # If the disk is full, this detects it while the exit code can still report it.
    sys.stdout.flush()
    return code


def _show_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    """Prints a warning without its source file and line, which mean nothing to a CLI user."""
    output.print_note(f"warning: {message}")
