"""Writes a command's result where `-o` says: to a file, or for `-` to stdout."""

import argparse
import os
from collections.abc import Iterable, Sequence

from lingsched._io import files, storage
from lingsched.cli import output, streams
from lingsched.errors import ConfigError
from lingsched.plan import Plan
from lingsched.plan.file_format import saving

COMMENT_WIDTH = 98
"""The width of a comment's text. With its `# `, a line has 100 columns."""

# Opening one of these paths would truncate a file that the shell has opened with `>>`.
_STDOUT = (None, "-", "/dev/stdout", "/dev/fd/1")


def add_config_options(parser: argparse.ArgumentParser) -> None:
    """Adds `-o` and `--format`, for `write_config`."""
    parser.add_argument("-o", "--output", help="a .yaml or .json file (default: -, to print it)")
    parser.add_argument(
        "--format",
        choices=["yaml", "json"],
        default="yaml",
        type=str.lower,
        help="the format of stdout, or of a file whose suffix names none",
    )


def write_config(
    params: Plan.Params,
    args: argparse.Namespace,
    *,
    inputs: Iterable[str],
    comments: Sequence[str] = (),
) -> None:
    """Writes a plan where `-o` says, and tells the user if that is a file.

    Args:
        params: The plan.
        args: The options that `add_config_options` added.
        inputs: The files that the command has read, which it must not overwrite.
        comments: Lines for the top of YAML.
    """
    as_json = args.format == "json"
    if is_stdout(args.output):
        data = saving.to_text(params, as_json=as_json, comments=comments).encode()
    elif args.output.lower().removesuffix(".gz").endswith(".toml"):
        raise ConfigError("TOML is not written. Name a .yaml or .json file", source=args.output)
    else:
        data = saving.to_file_content(params, args.output, comments, prefers_json=as_json)
    write(data, args.output, inputs=inputs)


def write(data: bytes, target: str | None, *, inputs: Iterable[str]) -> None:
    """Like `write_config`, for any content."""
    if target is None or is_stdout(target):
        streams.write_bytes(data)
        return
    refuse_to_overwrite(inputs, target)
    with files.replacing(target) as scratch:
        scratch.write_bytes(data)
    output.print_note(f"wrote {target}")


def is_stdout(target: str | None) -> bool:
    """Returns whether this value of `-o` means stdout, where nothing else may then be printed."""
    return target in _STDOUT


def refuse_to_overwrite(inputs: Iterable[str], target: str | None) -> None:
    """Raises `ConfigError` if `target` is an input or any other file that was read, by any name."""
    if target is None or is_stdout(target):
        return
    target = files.file_written_as(target)
    for path in [*map(os.path.expanduser, inputs), *sorted(storage.files_read())]:
        # A terminal or a device may be both read and written.
        if os.path.isfile(path) and os.path.isfile(target) and os.path.samefile(path, target):
            problem = f"is the input {path}, which would be lost. Name another file"
            raise ConfigError(problem, "--output")
