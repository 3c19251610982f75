"""`lingsched check`."""

import argparse
from dataclasses import dataclass

from lingsched import analysis
from lingsched.analysis.equality import TOLERANCE
from lingsched.cli import frameworks, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.plan import Plan

SUMMARY = "Look for mistakes, and check that TensorFlow and JAX give the same values."

_FINDINGS_SHOWN = 20


@dataclass(frozen=True)
class _Report:
    """The results for one config. Its fields are the keys in the JSON output."""

    file: str
    findings: list[analysis.Finding]
    equality: dict[str, analysis.Equality]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("configs", nargs="+", metavar="config", help=options.CONFIG_HELP)
    parser.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    options.add_reading(parser, several_configs=True)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    # A bad config is refused before the frameworks take their seconds to start.
    loaded = inputs.load_params(args.configs, args)
    names = inputs.with_keys(args.configs, args.key)
    plans = {name: inputs.build(params) for name, params in zip(names, loaded, strict=True)}
    frameworks.start("tensorflow", "jax")
    reports = []
    skipped: dict[str, str] = {}
    for path, plan in plans.items():
        report = _check(path, plan)
        reports.append(report)
        for result in report.equality.values():
            skipped.update(result.skipped)
        if plan.total_steps is None:
            output.remark(f"{path} has no run.length, so nothing is checked against the run's end")
        if args.format == "text":
            _print(report)
    for backend, reason in skipped.items():
        output.remark(f"could not compare {backend}: {reason}")
    ok = all(_passes(report, strict=args.strict) for report in reports)
    if args.format == "json":
        output.print_json({"ok": ok, "configs": reports})
    return ExitCode.OK if ok else ExitCode.FOUND_SOMETHING


def _check(path: str, plan: Plan) -> _Report:
    with frameworks.native_messages_hidden():
        equality = {
            name: analysis.equality(schedule, plan.total_steps) for name, schedule in plan.items()
        }
    return _Report(file=path, findings=analysis.lint(plan), equality=equality)


def _passes(report: _Report, *, strict: bool) -> bool:
    # `equal` is None where nothing could be compared, which is no failure.
    if any(result.equal is False for result in report.equality.values()):
        return False
    if strict:
        return not report.findings
    return all(finding.severity != "error" for finding in report.findings)


def _print(report: _Report) -> None:
    output.say(report.file)
    _print_findings(report.findings)
    for name, result in report.equality.items():
        _print_equality(name, result)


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


def _print_equality(name: str, result: analysis.Equality) -> None:
    if result.equal is None:
        output.say(f"{name}: not compared, since neither TensorFlow nor JAX can run it", indent=2)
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
