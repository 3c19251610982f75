"""The options that commands share."""

import argparse

from lingsched import limits
from lingsched.config import tool_names
from lingsched.errors import InvalidValueError
from lingsched.hyperparams import checking
from lingsched.run import Run
from lingsched.units import Steps

CONFIG_HELP = "a plan, or another tool's config: see --from"


def add_config_options(parser: argparse.ArgumentParser, *, several_configs: bool = False) -> None:
    """Adds `--key` and `--from`. With `several_configs`, each may be repeated per config."""
    text = "where the plan is in a larger file, as in train.plan"
    if several_configs:
        text += "; once for all configs, or once for each, with . for a file's top level"
    parser.add_argument("--key", action="append", default=[], metavar="PATH", help=text)
    text = f"the file's tool, if its keys are ambiguous: {', '.join(tool_names.NAMES)}"
    if several_configs:
        text += "; once for all configs, or once for each"
    parser.add_argument(
        "--from", dest="tools", action="append", default=[], metavar="TOOL", help=text
    )


def add_set(parser: argparse.ArgumentParser) -> None:
    """Adds `--set`."""
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="PATH=VALUE",
        help="change a field, as in run.length=1000, or a key of another tool's file, as in "
        "source.warmup_steps=100; may be repeated",
    )


def add_format(parser: argparse.ArgumentParser, default: str = "text") -> None:
    """Adds `--format`, which is `default` or `json`."""
    parser.add_argument(
        "--format",
        choices=[default, "json"],
        default=default,
        type=str.lower,
        help="the output format",
    )


def add_log_options(parser: argparse.ArgumentParser, *, has_steps: bool = True) -> None:
    """Adds the options that say what to read from a log, and if it `has_steps`, their column."""
    parser.add_argument(
        "--schedule", help="the schedule that was logged (default: the optimizer's rate)"
    )
    parser.set_defaults(step_column=None)
    if has_steps:
        parser.add_argument("--step-column", metavar="NAME", help="the log's name for the step")
    parser.add_argument("--rate-column", metavar="NAME", help="the log's name or tag for the value")


def parse_step(text: str, run: Run) -> int:
    """Parses an argument as an integer step. It may be a number or an amount such as `5 epochs`."""
    step = checking.coerce(text, Steps)
    if isinstance(step, str):
        step = run.step_at(step)
    if not 0 <= step < limits.LAST_STEP or step % 1 != 0:
        raise InvalidValueError(f"whole steps from 0 to {limits.LAST_STEP:.1e}", text)
    return int(step)
