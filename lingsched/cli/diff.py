"""`lingsched diff`."""

import argparse
import json

from lingsched import analysis
from lingsched.cli import inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.errors import error_path
from lingsched.plan.diff import CurveDiff, Gap, OptimizerDiff

SUMMARY = "Say how two configs differ, and whether training would."

_MIN_DIGITS = 6
_MAX_DIGITS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("a", help=options.CONFIG_HELP)
    parser.add_argument("b", help="the config to compare it with")
    parser.add_argument(
        "--until",
        metavar="STEP",
        help="compare the updates before this step: can A's checkpoint resume with B?",
    )
    options.add_config_options(parser, several_configs=True)
    options.add_set(parser)
    parser.add_argument(
        "--set-a", action="append", default=[], metavar="PATH=VALUE", help="--set, for A alone"
    )
    parser.add_argument(
        "--set-b", action="append", default=[], metavar="PATH=VALUE", help="--set, for B alone"
    )
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    overrides = [args.set + args.set_a, args.set + args.set_b]
    loaded = inputs.load_params([args.a, args.b], args, overrides)
    a, b = (inputs.instantiate(params, keep_nested=False) for params in loaded)
    until = None
    if args.until is not None:
        with error_path("--until"):
            until = options.parse_step(args.until, a.run)
    result = analysis.diff(a, b, until)
    if args.format == "json":
        keys = dict(vars(result))
        if result.optimizer is None:
            del keys["optimizer"]
        output.print_json(keys)
    else:
        _print_diff(result)
    return ExitCode.OK if result.equal else ExitCode.CHECK_FAILED


def _print_diff(result: analysis.Diff) -> None:
    for path, (in_a, in_b) in result.fields.items():
        output.print_text(f"{path}: {_format_field(path, in_a)} -> {_format_field(path, in_b)}")
    if result.fields:
        print()
    for name in result.only_in_a:
        output.print_text(f"{name}: only in A")
    for name in result.only_in_b:
        output.print_text(f"{name}: only in B")
    for name, curve in result.curves.items():
        _print_curve(name, curve)
    if result.optimizer is not None:
        _print_optimizer(result.optimizer, result.curves)
    for path, (in_a, in_b) in result.settings.items():
        values = f"{_format_field(path, in_a)} -> {_format_field(path, in_b)}"
        output.print_text(f"{path}: DIFFERENT in training, {values}")
    for unit, gap in result.data.items():
        output.print_text(f"{unit} consumed: DIFFERENT")
        output.print_text(f"first in the batch of step {gap.step:,}: {gap.a:,} -> {gap.b:,}", 2)


def _print_optimizer(result: OptimizerDiff, schedules: dict[str, CurveDiff]) -> None:
    for path, pattern in result.only_in_a.items():
        output.print_text(f"{path}: only A has a group for {pattern}")
    for path, pattern in result.only_in_b.items():
        output.print_text(f"{path}: only B has a group for {pattern}")
    if result.reordered:
        output.print_text("optimizer.groups: in another order, so they may match other weights")
    for name, curve in result.curves.items():
        alike = [other for other in schedules if schedules[other] == curve]
        if curve.first is not None and alike:
            output.print_text(f"{name}: DIFFERENT, as {alike[0]} is")
        elif curve.first is not None:
            _print_curve(name, curve)
    if result.equal:
        steps = min(curve.steps for curve in result.curves.values())
        note = _sample_note(*result.curves.values())
        output.print_text(f"optimizer: the same rates before step {steps:,}{note}")


def _format_field(path: str, value: object) -> str:
    if value is None:
        return "(unset)"
    if path.startswith("optimizer.groups") and isinstance(value, str):
        return value  # JSON would double each backslash of a pattern.
    # Text is printed without quotes, as in a config.
    return json.dumps(value, ensure_ascii=False).strip('"')


def _print_curve(name: str, curve: CurveDiff) -> None:
    if curve.first is None or curve.largest is None:
        output.print_text(
            f"{name}: the same values before step {curve.steps:,}{_sample_note(curve)}"
        )
        return
    output.print_text(f"{name}: DIFFERENT{_sample_note(curve)}")
    output.print_text(f"first at {_format_gap(curve.first)}", indent=2)
    size = abs(curve.largest.a - curve.largest.b)
    output.print_text(f"largest gap {size:.4g} at {_format_gap(curve.largest)}", indent=2)


def _sample_note(*curves: CurveDiff) -> str:
    if any(curve.sampled for curve in curves):
        return " (from a sample of the steps)"
    return ""


def _format_gap(gap: Gap) -> str:
    digits = _distinguishing_digits(gap.a, gap.b)
    return f"step {gap.step:,}: {gap.a:.{digits}g} -> {gap.b:.{digits}g}"


def _distinguishing_digits(a: float, b: float) -> int:
    for digits in range(_MIN_DIGITS, _MAX_DIGITS + 1):
        if f"{a:.{digits}g}" != f"{b:.{digits}g}":
            return digits
    return _MIN_DIGITS
