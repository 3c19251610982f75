"""`lingsched values`, and the parser of its `--steps`."""

import argparse
import csv
import math
import sys
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lingsched import analysis, limits, units
from lingsched.backends import FRAMEWORKS
from lingsched.cli import inputs, options, output, streams
from lingsched.cli.output import ExitCode
from lingsched.errors import InvalidValueError, error_path
from lingsched.hyperparams import checking
from lingsched.plan import Plan, sampling
from lingsched.plan.sampling import StepArray, Values
from lingsched.run import Run

SUMMARY = "Print each schedule's value at some steps, as CSV or JSON."

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_ROWS_PER_WRITE = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help=options.CONFIG_HELP)
    parser.add_argument(
        "--steps",
        help="steps and START:STOP[:STRIDE] ranges without their STOP, as in 0,50%%,100:1k:100 "
        "(default: 11 steps across the run)",
    )
    parser.add_argument(
        "--backend",
        choices=["numpy", *FRAMEWORKS],
        default="numpy",
        help="the library that computes the values",
    )
    options.add_config_options(parser)
    options.add_set(parser)
    options.add_format(parser, "csv")


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    plan = inputs.instantiate(*inputs.load_params([args.config], args))
    if args.steps is None:
        steps = _default_steps(plan)
    else:
        with error_path("--steps"):
            steps = parse_steps(args.steps, plan.run)
    if args.backend in FRAMEWORKS:
        streams.import_quietly(FRAMEWORKS[args.backend])
    with streams.discard_stderr():
        columns = {
            name: analysis.values(schedule, steps, args.backend) for name, schedule in plan.items()
        }
    if args.format == "json":
        lists = {name: column.tolist() for name, column in columns.items()}
        output.print_json({"step": steps.tolist()} | lists)
    else:
        _print_csv(steps, columns)
    return ExitCode.OK


def _default_steps(plan: Plan) -> StepArray:
    length = max(
        sampling.horizon(schedule.Replayed().curve, plan.total_steps) for schedule in plan.values()
    )
    starts = [length * tenth // 10 for tenth in range(10)]
    return np.unique([*starts, length - 1])


def _print_csv(steps: StepArray, columns: dict[str, Values]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerow(["step", *map(_escape_header, columns)])
    # There may be millions of rows, of which `head` wants ten.
    for start in range(0, len(steps), _ROWS_PER_WRITE):
        if streams.is_pipe_closed():
            return
        cells = [array[start : start + _ROWS_PER_WRITE] for array in (steps, *columns.values())]
        rows = zip(*(map(str, array.tolist()) for array in cells), strict=True)
        print("\n".join(map(",".join, rows)))


def _escape_header(name: str) -> str:
    """Escapes a name, so that a spreadsheet shows it as text and does not run it as a formula."""
    name = output.escape(name)
    if name.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{name}"
    return name


class _Span(NamedTuple):
    """Evenly spaced fractional steps, each of which is rounded up to an integer step."""

    first: Fraction
    spacing: Fraction
    length: int

    def steps(self) -> StepArray:
        if self.spacing.denominator == 1:
            # `np.arange(start, stop, step)` computes its length in floats, and miscounts.
            return math.ceil(self.first) + int(self.spacing) * np.arange(
                self.length, dtype=np.int64
            )
        # In Python's integers, which are exact at any size, and much faster than its fractions.
        scale = math.lcm(self.first.denominator, self.spacing.denominator)
        first = int(self.first * scale)
        spacing = int(self.spacing * scale)
        rounded_up = (
            (first + index * spacing + scale - 1) // scale for index in range(self.length)
        )
        return np.fromiter(rounded_up, np.int64, self.length)


def parse_steps(text: str, run: Run) -> StepArray:
    """Parses a list such as `0,10,100:1000:100`, and returns the steps in the given order."""
    spans = [span for item in text.split(",") for span in _parse_item(item, run)]
    count = sum(span.length for span in spans)
    if count > limits.STEPS_ASKED:
        raise InvalidValueError(
            f"at most {limits.STEPS_ASKED:,} steps", count, "Use a larger stride"
        )
    return np.concatenate([span.steps() for span in spans])


def _parse_item(item: str, run: Run) -> list[_Span]:
    parts = item.split(":")
    match [options.parse_step(part, run) for part in parts]:
        case [step]:
            return [_every_step(step, step + 1)]
        case [start, stop] if stop > start:
            return [_every_step(start, stop)]
        case [start, stop, stride] if stop > start and stride > 0:
            return list(
                _strided_spans(
                    run.time_at(_parse_amount(parts[0])), stop, _parse_amount(parts[2]), run
                )
            )
    raise InvalidValueError("START:STOP[:STRIDE], with STOP above START and STRIDE above 0", item)


def _parse_amount(text: str) -> units.Amount:
    return units.parse(checking.coerce(text, units.Steps))


def _every_step(start: int, stop: int) -> _Span:
    return _Span(Fraction(start), Fraction(1), stop - start)


def _strided_spans(start: Fraction, stop: int, stride: units.Amount, run: Run) -> Iterator[_Span]:
    """Yields the steps before `stop` at which another stride has been consumed, each step once.

    A stride is counted in its own unit. Rounded to steps first, `1 epoch` would drift.
    """
    origin = run.consumed(start, stride.unit)

    def time_after(strides: int) -> Fraction:
        return run.time_at(units.Amount(origin + strides * stride.size, stride.unit))

    # The times are evenly spaced while the batch size is constant.
    last_step = stop - 1
    ends = [step for step in run.batch_changes() if start < step < last_step] + [last_step]
    taken = 0
    for end in ends:
        reached = (run.consumed(end, stride.unit) - origin) // stride.size + 1
        if reached <= taken:
            continue
        first = time_after(taken)
        last = time_after(reached - 1)
        count = reached - taken
        if last - first <= count - 1:  # No stride is longer than a step.
            yield _every_step(math.ceil(first), math.ceil(last) + 1)
        else:
            yield _Span(first, (last - first) / (count - 1), count)
        taken = reached
