"""`diff`: Say how two configs differ, and whether their curves do."""

import argparse
import json

from lingsched import analysis
from lingsched.analysis.differences import Gap
from lingsched.cli import options, output
from lingsched.errors import under


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("a", help=options.CONFIG_HELP)
    parser.add_argument("b", help="another")
    parser.add_argument(
        "--until",
        metavar="STEP",
        help="compare the updates before this step: may A's checkpoint there go on with B?",
    )
    options.add_set(parser)
    parser.add_argument(
        "--set-b", action="append", default=[], metavar="PATH=VALUE", help="--set, for B alone"
    )
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    a = options.load_plan(args.a, args.set, repeats=False)
    b = options.load_plan(args.b, args.set + args.set_b, repeats=False)
    with under("--until"):
        until = None if args.until is None else options.whole_step(args.until, a.run)
    found = analysis.diff(a, b, until)
    if args.format == "json":
        output.print_json(found)
    else:
        _print(found)
    return 0 if found.equal else 1


def _print(found: analysis.Diff) -> None:
    for path, pair in found.fields.items():
        a, b = ("(unset)" if value is None else json.dumps(value).strip('"') for value in pair)
        output.say(f"{path}: {a} -> {b}")
    if found.fields:
        print()
    for side, names in (("A", found.only_in_a), ("B", found.only_in_b)):
        for name in names:
            output.say(f"{name}: only in {side}")
    for name, curve in found.curves.items():
        if curve.first and curve.largest:
            output.say(f"{name}: DIFFERENT")
            output.say(f"first at {_gap(curve.first)}", "  ")
            size = abs(curve.largest.a - curve.largest.b)
            output.say(f"largest gap {size:.4g} at {_gap(curve.largest)}", "  ")
        else:
            output.say(f"{name}: the same values before step {curve.steps:,}")


def _gap(gap: Gap) -> str:
    digits = next((n for n in range(6, 17) if f"{gap.a:.{n}g}" != f"{gap.b:.{n}g}"), 6)
    return f"step {gap.step:,}: {gap.a:.{digits}g} -> {gap.b:.{digits}g}"
