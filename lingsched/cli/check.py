"""`check`: Check that TensorFlow and JAX give the same values."""

import argparse

from lingsched import analysis
from lingsched.analysis.equality import TOLERANCE
from lingsched.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("configs", nargs="+", metavar="config", help=options.CONFIG_HELP)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    plans = {path: options.load_plan(path, args.set) for path in args.configs}
    options.start_frameworks("tensorflow", "jax")
    reports, skipped, ok = [], {}, True
    for path, plan in plans.items():
        with options.native_messages_hidden():
            results = {name: analysis.equality(s, plan.total_steps) for name, s in plan.items()}
        ok = ok and not any(result.equal is False for result in results.values())
        reports.append({"file": path, "equality": results})
        if args.format == "text":
            output.say(path)
        for name, result in results.items():
            skipped.update(result.skipped)
            if args.format == "text":
                _print_equality(name, result)
    for backend, reason in skipped.items():
        output.remark(f"could not compare {backend}: {reason}")
    if args.format == "json":
        output.print_json({"ok": ok, "configs": reports})
    return 0 if ok else 1


def _print_equality(name: str, result: analysis.Equality) -> None:
    if result.equal is None:
        output.say(f"{name}: not compared, since neither TensorFlow nor JAX can run it", "  ")
        return
    verdict = "equal" if result.equal else "DIFFERENT"
    output.say(f"{name}: {verdict} in {', '.join(result.compared)}", "  ")
    pair = ", ".join(f"{mode} {value:.9g}" for mode, value in result.between.items())
    output.say(
        f"worst difference {result.difference:.1e} (limit {TOLERANCE:.0e}) at step "
        f"{result.step:,} of {result.steps:,} compared" + ("" if result.equal else f": {pair}"),
        "    ",
    )
