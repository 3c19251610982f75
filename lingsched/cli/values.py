"""`lingsched values`."""

import argparse
import csv
import sys

import numpy as np

from lingsched import analysis
from lingsched.backends import FRAMEWORKS
from lingsched.cli import frameworks, inputs, options, output, streams
from lingsched.cli.output import ExitCode
from lingsched.cli.step_lists import parse_steps
from lingsched.errors import under
from lingsched.plan import Plan, sampling
from lingsched.plan.sampling import StepArray, Values

SUMMARY = "Print each schedule's value at some steps, as CSV or JSON."

_STARTS_OF_A_FORMULA = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help=options.CONFIG_HELP)
    parser.add_argument(
        "--steps",
        help="steps and START:STOP[:STRIDE] ranges without their STOP, as in 0,50%%,100:1k:100 "
        "(default: 11 steps across the run)",
    )
    parser.add_argument(
        "--backend", choices=["numpy", *FRAMEWORKS], default="numpy", help="what computes them"
    )
    options.add_reading(parser)
    options.add_set(parser)
    options.add_format(parser, "csv")


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    plan = inputs.load_plan(args.config, args)
    if args.steps is None:
        steps = _tenths_of_the_run(plan)
    else:
        with under("--steps"):
            steps = parse_steps(args.steps, plan.run)
    if args.backend in FRAMEWORKS:
        frameworks.start(FRAMEWORKS[args.backend])
    with frameworks.native_messages_hidden():
        columns = {
            name: analysis.values(schedule, steps, args.backend) for name, schedule in plan.items()
        }
    if args.format == "json":
        lists = {name: column.tolist() for name, column in columns.items()}
        output.print_json({"step": steps.tolist()} | lists)
    else:
        _print_csv(steps, columns)
    return ExitCode.OK


def _tenths_of_the_run(plan: Plan) -> StepArray:
    length = max(
        sampling.horizon(schedule.Replayed().curve, plan.total_steps) for schedule in plan.values()
    )
    starts = [length * tenth // 10 for tenth in range(10)]
    return np.unique([*starts, length - 1])


def _print_csv(steps: StepArray, columns: dict[str, Values]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerow(["step", *map(_header, columns)])
    # There may be millions of rows, of which `head` wants ten.
    for start in range(0, len(steps), _ROWS_AT_ONCE):
        if streams.reader_has_gone():
            return
        cells = [array[start : start + _ROWS_AT_ONCE] for array in (steps, *columns.values())]
        rows = zip(*(map(str, array.tolist()) for array in cells), strict=True)
        print("\n".join(map(",".join, rows)))


def _header(name: str) -> str:
    """A name that a spreadsheet shows as text, and does not run as a formula."""
    name = output.plain(name)
    if name.lstrip().startswith(_STARTS_OF_A_FORMULA):
        return f"'{name}"
    return name
