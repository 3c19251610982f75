"""`check`: Look for mistakes, and check that TensorFlow and JAX give the same values."""

import argparse

from lingsched import analysis
from lingsched.analysis.equality import TOLERANCE
from lingsched.cli import options, output

_FINDINGS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("configs", nargs="+", metavar="config", help=options.CONFIG_HELP)
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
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
        findings = analysis.lint(plan)
        ok = ok and not any(args.strict or found.severity == "error" for found in findings)
        reports.append({"file": path, "findings": findings, "equality": results})
        if plan.total_steps is None:
            output.remark(f"{path} has no run.length, so nothing is checked against the run's end")
        if args.format == "text":
            output.say(path)
            _print_findings(findings)
        for name, result in results.items():
            skipped.update(result.skipped)
            if args.format == "text":
                _print_equality(name, result)
    for backend, reason in skipped.items():
        output.remark(f"could not compare {backend}: {reason}")
    if args.format == "json":
        output.print_json({"ok": ok, "configs": reports})
    return 0 if ok else 1


def _print_findings(findings: list[analysis.Finding]) -> None:
    for found in findings[:_FINDINGS_SHOWN]:
        output.say(f"{found.severity} [{found.code}] at step {found.step:,}", "  ")
        output.say(f"{found.field}: {found.problem}. {found.fix}", "    ")
    if len(findings) > _FINDINGS_SHOWN:
        print("  ... --format json lists more")
    if findings:
        output.say(f"If one is meant, add it to the config: accept: [{findings[0].code}]", "  ")
    else:
        output.say("no mistakes found", "  ")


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
