"""`lingsched values`."""

import argparse
import csv
import sys

import numpy as np

from lingsched import analysis, limits
from lingsched.analysis import sampling
from lingsched.analysis.sampling import Steps, Values
from lingsched.backends import FRAMEWORKS
from lingsched.cli import frameworks, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.errors import InvalidValueError, under
from lingsched.plan import Plan
from lingsched.run import Run

SUMMARY = "Print each schedule's value at some steps, as CSV or JSON."

_STARTS_OF_A_FORMULA = ("=", "+", "-", "@")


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


def _tenths_of_the_run(plan: Plan) -> Steps:
    length = max(
        sampling.horizon(schedule.Replayed().curve, plan.total_steps) for schedule in plan.values()
    )
    starts = [length * tenth // 10 for tenth in range(10)]
    return np.unique([*starts, length - 1])


def _print_csv(steps: Steps, columns: dict[str, Values]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["step", *map(_header, columns)])
    # There may be millions of rows, so they become Python numbers one by one, and not as lists.
    floats = [map(float, column) for column in columns.values()]
    writer.writerows(zip(map(int, steps), *floats, strict=True))


def _header(name: str) -> str:
    """A name that a spreadsheet shows as text, and does not run as a formula."""
    name = output.plain(name)
    if name.lstrip().startswith(_STARTS_OF_A_FORMULA):
        return f"'{name}"
    return name


def parse_steps(text: str, run: Run) -> Steps:
    """The steps that a list such as `0,10,100:1000:100` names, in its order."""
    spans = [_parse_span(item, run) for item in text.split(",")]
    count = sum(len(span) for span in spans)
    if count > limits.STEPS_ASKED:
        raise InvalidValueError(
            f"at most {limits.STEPS_ASKED:,} steps", count, "Use a larger stride"
        )
    # `np.arange(start, stop, step)` works out its length in floats, which miscounts huge steps.
    arrays = [span.start + span.step * np.arange(len(span), dtype=np.int64) for span in spans]
    return np.concatenate(arrays)


def _parse_span(item: str, run: Run) -> range:
    match [options.whole_step(part, run) for part in item.split(":")]:
        case [step]:
            return range(step, step + 1)
        case [start, stop] if stop > start:
            return range(start, stop)
        case [start, stop, stride] if stop > start and stride > 0:
            return range(start, stop, stride)
    raise InvalidValueError("START:STOP[:STRIDE], with STOP above START and STRIDE above 0", item)
