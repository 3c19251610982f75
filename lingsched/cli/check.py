"""`lingsched check`."""

import argparse
import sys
from dataclasses import dataclass

from lingsched import analysis
from lingsched.analysis.frameworks import TOLERANCE
from lingsched.backends import FRAMEWORKS
from lingsched.cli import inputs, options, output, streams
from lingsched.cli.output import ExitCode
from lingsched.plan import Plan
from lingsched.plan.lint import sampled_schedules

SUMMARY = "Look for mistakes, and check that the installed frameworks give the same values."

_MAX_FINDINGS_SHOWN = 20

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
    options.add_config_options(parser, several_configs=True)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    relative: set[int] = set()
    loaded = inputs.load_params(args.configs, args, relative=relative)
    names = inputs.append_keys(args.configs, args.key)
    plans = {name: inputs.instantiate(params) for name, params in zip(names, loaded, strict=True)}
    findings = {}
    sampled = {path: sampled_schedules(plan) for path, plan in plans.items()}
    for index, (path, plan) in enumerate(plans.items()):
        if plan.total_steps is None:
            output.print_note(
                f"{path} has no run.length, so nothing is checked against the run's end"
            )
        findings[path] = analysis.lint(plan)
        if args.format == "text":
            output.print_text(path)
            _print_findings(findings[path], plan.total_steps if index in relative else None)
            if sampled[path]:
                output.print_text(
                    "The run is long, so only a sample of the steps was checked.", indent=2
                )
    # Importing the frameworks takes seconds. Show the findings first, even through a pipe.
    sys.stdout.flush()

    equalities = {} if args.lint_only else _compare_frameworks(plans)
    if args.format == "text":
        _print_equalities(equalities)
    _print_skipped(equalities)
    reports = [
        _Report(path, findings[path], equalities.get(path, {}), sampled[path]) for path in plans
    ]
    ok = all(_passes(report, strict=args.strict) for report in reports)
    if args.format == "json":
        output.print_json({"ok": ok, "configs": reports})
    return ExitCode.OK if ok else ExitCode.CHECK_FAILED


def _compare_frameworks(plans: dict[str, Plan]) -> _Equalities:
    equalities: _Equalities = {path: {} for path in plans}
    schedules = [(path, name) for path, plan in plans.items() for name in plan]
    tasks = len(FRAMEWORKS) + len(schedules)
    with output.progress("comparing the frameworks (--lint-only skips this)") as progress:
        for done, package in enumerate(FRAMEWORKS.values(), start=1):
            streams.import_quietly(package)
            progress(done / tasks)
        for done, (path, name) in enumerate(schedules, start=len(FRAMEWORKS) + 1):
            plan = plans[path]
            with streams.discard_stderr():
                equalities[path][name] = analysis.equality(plan[name], plan.total_steps)
            progress(done / tasks)
    return equalities


def _print_skipped(equalities: _Equalities) -> None:
    skipped: dict[str, str] = {}
    for results in equalities.values():
        for result in results.values():
            skipped.update(result.skipped)
    for backend, reason in skipped.items():
        output.print_note(f"could not compare {backend}: {reason}")


def _passes(report: _Report, *, strict: bool) -> bool:
    # `equal` is None where nothing could be compared, which is not a failure.
    if any(result.equal is False for result in report.equality.values()):
        return False
    if strict:
        return not report.findings
    return all(finding.severity != "error" for finding in report.findings)


def _print_findings(findings: list[analysis.Finding], nominal: int | None) -> None:
    if not findings:
        output.print_text("no mistakes found", indent=2)
        return
    for finding in findings[:_MAX_FINDINGS_SHOWN]:
        place = output.describe_step(finding.step, nominal)
        output.print_text(f"{finding.severity} [{finding.code}] at {place}", indent=2)
        output.print_text(f"{finding.field}: {finding.problem}. {finding.fix}", indent=4)
    if len(findings) > _MAX_FINDINGS_SHOWN:
        output.print_truncation_notice()
    output.print_text(
        f"To allow a finding, add to the config: accept: [{findings[0].code}]", indent=2
    )


def _print_equalities(equalities: _Equalities) -> None:
    for path, results in equalities.items():
        # The results of a single config continue below its findings.
        if len(equalities) > 1:
            output.print_text(path)
        for name, result in results.items():
            _print_equality(name, result)


def _print_equality(name: str, result: analysis.Equality) -> None:
    if result.equal is None:
        output.print_text(
            f"{name}: not compared, since no installed framework can run it", indent=2
        )
        return
    verdict = "equal" if result.equal else "DIFFERENT"
    output.print_text(f"{name}: {verdict} in {', '.join(result.compared)}", indent=2)
    worst = (
        f"worst difference {result.difference:.1e} (limit {TOLERANCE:.0e}) "
        f"at step {result.step:,} of {result.steps:,} compared"
    )
    if not result.equal:
        worst += ": " + ", ".join(f"{mode} {value:.9g}" for mode, value in result.between.items())
    output.print_text(worst, indent=4)
