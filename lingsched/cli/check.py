"""`lingsched check`."""

import argparse
import sys
from dataclasses import dataclass

from lingsched import analysis
from lingsched.analysis.equality import TOLERANCE
from lingsched.cli import frameworks, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.plan import Plan
from lingsched.plan.profiles import sampled_schedules

SUMMARY = "Look for mistakes, and check that TensorFlow and JAX give the same values."

_FINDINGS_SHOWN = 20
_PACKAGES = ("tensorflow", "jax")

_Equalities = dict[str, dict[str, analysis.Equality]]
"""By config, and then by schedule."""


@dataclass(frozen=True)
class _Report:
    """The results for one config. Its fields are the keys in the JSON output."""

    file: str
    findings: list[analysis.Finding]
    equality: dict[str, analysis.Equality]
    sampled: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("configs", nargs="+", metavar="config", help=options.CONFIG_HELP)
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    parser.add_argument(
        "--lint-only", action="store_true", help="only look for mistakes, and load no framework"
    )
    options.add_reading(parser, several_configs=True)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    loaded = inputs.load_params(args.configs, args)
    names = inputs.with_keys(args.configs, args.key)
    plans = {name: inputs.build(params) for name, params in zip(names, loaded, strict=True)}
    findings = {}
    sampled = {path: sampled_schedules(plan) for path, plan in plans.items()}
    for path, plan in plans.items():
        if plan.total_steps is None:
            output.remark(f"{path} has no run.length, so nothing is checked against the run's end")
        findings[path] = analysis.lint(plan)
        if args.format == "text":
            output.say(path)
            _print_findings(findings[path])
            if sampled[path]:
                output.say("That rests on a sample of the steps, since the run is long.", indent=2)
    # The findings can be read while the frameworks take their seconds, also through a pipe.
    sys.stdout.flush()

    equalities = {} if args.lint_only else _compare_frameworks(plans)
    if args.format == "text":
        _print_equalities(equalities)
    _remark_on_skipped(equalities)
    reports = [
        _Report(path, findings[path], equalities.get(path, {}), sampled[path]) for path in plans
    ]
    ok = all(_passes(report, strict=args.strict) for report in reports)
    if args.format == "json":
        output.print_json({"ok": ok, "configs": reports})
    return ExitCode.OK if ok else ExitCode.FOUND_SOMETHING


def _compare_frameworks(plans: dict[str, Plan]) -> _Equalities:
    equalities: _Equalities = {path: {} for path in plans}
    schedules = [(path, name) for path, plan in plans.items() for name in plan]
    tasks = len(_PACKAGES) + len(schedules)
    with output.progress("comparing TensorFlow and JAX (--lint-only skips this)") as progress:
        for done, package in enumerate(_PACKAGES, start=1):
            frameworks.start(package)
            progress(done / tasks)
        for done, (path, name) in enumerate(schedules, start=len(_PACKAGES) + 1):
            plan = plans[path]
            with frameworks.native_messages_hidden():
                equalities[path][name] = analysis.equality(plan[name], plan.total_steps)
            progress(done / tasks)
    return equalities


def _remark_on_skipped(equalities: _Equalities) -> None:
    skipped: dict[str, str] = {}
    for results in equalities.values():
        for result in results.values():
            skipped.update(result.skipped)
    for backend, reason in skipped.items():
        output.remark(f"could not compare {backend}: {reason}")


def _passes(report: _Report, *, strict: bool) -> bool:
    # `equal` is None where nothing could be compared, which is no failure.
    if any(result.equal is False for result in report.equality.values()):
        return False
    if strict:
        return not report.findings
    return all(finding.severity != "error" for finding in report.findings)


def _print_findings(findings: list[analysis.Finding]) -> None:
    if not findings:
        output.say("no mistakes found", indent=2)
        return
    for finding in findings[:_FINDINGS_SHOWN]:
        output.say(f"{finding.severity} [{finding.code}] at step {finding.step:,}", indent=2)
        output.say(f"{finding.field}: {finding.problem}. {finding.fix}", indent=4)
    if len(findings) > _FINDINGS_SHOWN:
        output.say_list_is_cut_short()
    output.say(f"If one is meant, add it to the config: accept: [{findings[0].code}]", indent=2)


def _print_equalities(equalities: _Equalities) -> None:
    for path, results in equalities.items():
        # The results of a single config go on below its findings.
        if len(equalities) > 1:
            output.say(path)
        for name, result in results.items():
            _print_equality(name, result)


def _print_equality(name: str, result: analysis.Equality) -> None:
    if result.equal is None:
        output.say(
            f"{name}: not compared, since no installed TensorFlow or JAX can run it", indent=2
        )
        return
    verdict = "equal" if result.equal else "DIFFERENT"
    output.say(f"{name}: {verdict} in {', '.join(result.compared)}", indent=2)
    worst = (
        f"worst difference {result.difference:.1e} (limit {TOLERANCE:.0e}) "
        f"at step {result.step:,} of {result.steps:,} compared"
    )
    if not result.equal:
        worst += ": " + ", ".join(f"{mode} {value:.9g}" for mode, value in result.between.items())
    output.say(worst, indent=4)
