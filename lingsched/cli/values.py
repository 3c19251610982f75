"""`values`: Print each schedule's value at some steps, as CSV or JSON."""

import argparse
import csv
import sys

import numpy as np

from lingsched import analysis, limits
from lingsched.analysis import sampling
from lingsched.backends import FRAMEWORKS
from lingsched.cli import options, output
from lingsched.errors import InvalidValueError, under
from lingsched.run import Run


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
    options.add_set(parser)
    options.add_format(parser, "csv")


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    plan = options.load_plan(args.config, args.set)
    if args.steps is None:
        length = max(sampling.horizon(s.Replayed().curve, plan.total_steps) for s in plan.values())
        steps = np.unique([min(length * tenth // 10, length - 1) for tenth in range(11)])
    else:
        with under("--steps"):
            steps = parse_steps(args.steps, plan.run)
    if args.backend in FRAMEWORKS:
        options.start_frameworks(FRAMEWORKS[args.backend])
    with options.native_messages_hidden():
        columns = {name: analysis.values(s, steps, args.backend) for name, s in plan.items()}
    if args.format == "json":
        output.print_json({"step": steps.tolist()} | {n: c.tolist() for n, c in columns.items()})
        return 0
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["step", *map(_cell, columns)])
    writer.writerows(zip(map(int, steps), *(map(float, c) for c in columns.values()), strict=True))
    return 0


def _cell(name: str) -> str:
    """A name that a spreadsheet shows as text, and does not run as a formula."""
    name = output.plain(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def parse_steps(text: str, run: Run) -> sampling.Steps:
    """The steps that a list such as `0,10,100:1000:100` names, in its order."""
    ranges = []
    for item in text.split(","):
        numbers = [options.whole_step(part, run) for part in item.split(":")]
        if len(numbers) == 1:
            numbers.append(numbers[0] + 1)
        if len(numbers) > 3 or numbers[2:] == [0] or numbers[1] <= numbers[0]:
            raise InvalidValueError(
                "START:STOP[:STRIDE], with STOP above START and STRIDE above 0", item
            )
        ranges.append(range(*numbers))
    if (count := sum(map(len, ranges))) > limits.STEPS_ASKED:
        raise InvalidValueError(
            f"at most {limits.STEPS_ASKED:,} steps", count, "Use a larger stride"
        )
    return np.concatenate([r.start + r.step * np.arange(len(r), dtype=np.int64) for r in ranges])
