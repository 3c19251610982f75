"""`lingsched branch`."""

import argparse
from dataclasses import replace
from pathlib import Path

from lingsched import analysis
from lingsched.cli import destination, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.cli.phases import print_phases
from lingsched.errors import ConfigError
from lingsched.hyperparams import plain
from lingsched.plan import Plan, sampling
from lingsched.plan.landmarks import Stretch

SUMMARY = "Write a plan that has the same past, and then cools down or goes on for longer."

# Each argument of `analysis.branch` that has a flag, with the flag's placeholder and help.
_ENDINGS = {
    "cooldown": ("AMOUNT", "end the run this long after --at, with the rate falling to 0"),
    "extend_to": ("AMOUNT", "the run's new length, at which the rate gets to its old final value"),
}
_CHOICES = {
    "shape": ("NAME", "the decay's: linear, cosine, one_minus_sqrt, or another of a phase's"),
    "power": ("NUMBER", "the exponent of the shape polynomial or cosine"),
    "final": ("RATE", "the rate at the new end"),
    "warmup": ("AMOUNT", "warm up again for this long, from --at"),
    "peak": ("RATE", "where that warm-up ends (default: the old peak)"),
    "batch_size": ("SIZE", "the batch size from --at on"),
}
_ARGUMENTS = ("at", *_ENDINGS, *_CHOICES)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help="the config that the run has followed, with its --set")
    parser.add_argument(
        "--at", required=True, metavar="AMOUNT", help="the checkpoint: 90k, 80%% or 5 epochs"
    )
    endings = parser.add_mutually_exclusive_group(required=True)
    for name, (placeholder, text) in _ENDINGS.items():
        endings.add_argument(_flag(name), metavar=placeholder, help=text)
    for name, (placeholder, text) in _CHOICES.items():
        parser.add_argument(_flag(name), metavar=placeholder, help=text)
    destination.add_config_options(parser)
    options.add_reading(parser)
    options.add_set(parser)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    [params] = inputs.load_params([args.config], args)
    old = inputs.build(params, keep_repeats=False, remark_on_histories=False)
    given = {name: vars(args)[name] for name in _ARGUMENTS if vars(args)[name] is not None}
    try:
        new = analysis.branch(old, **given).Instantiate()
    except ConfigError as error:
        if error.path in _ARGUMENTS:
            error.path = _flag(error.path)
        raise
    flags = [f"--set {override}" for override in args.set]
    flags += [f"{_flag(name)} {value}" for name, value in given.items()]
    comment = output.plain(f"Branched from {Path(args.config).name}: {' '.join(flags)}")
    destination.write_config(new.params, args, inputs=[args.config], comments=[comment])
    _remark_on_new_findings(old, new)
    if destination.is_stdout(args.output):
        return ExitCode.OK
    at = old.run.step_at(args.at)
    futures = {name: _phases_from(at, new, name) for name in new}
    if args.format == "json":
        output.print_json({"at": at, "total_steps": new.total_steps, "schedules": futures})
    else:
        _print(old, new, at, futures)
    return ExitCode.OK


def _remark_on_new_findings(old: Plan, new: Plan) -> None:
    known = {(finding.code, finding.step) for finding in analysis.lint(old)}
    for finding in analysis.lint(new):
        if (finding.code, finding.step) not in known:
            output.remark(f"warning: {finding.field}: {finding.problem}. {finding.fix}")


def _phases_from(at: int, plan: Plan, name: str) -> list[Stretch]:
    phases = analysis.landmarks(plan[name], plan.total_steps).phases
    first, *later = [phase for phase in phases if phase.stop > at]
    return [replace(first, start=at, first=plan[name].Replayed()(at)), *later]


def _print(old: Plan, new: Plan, at: int, futures: dict[str, list[Stretch]]) -> None:
    old_facts, new_facts = (plain.to_plain(plan.run.params) for plan in (old, new))
    output.say(f"run.length: {old_facts.get('length', '(unset)')} -> {new_facts['length']}")
    size = old_facts.get("batch_size")
    if size != new_facts.get("batch_size"):
        output.say("run.batch_size: has the same past, and is written anew")
    # The step of the branch is verified too.
    how = "at a sample of the steps" if at + 1 > sampling.BUDGET else "at every step"
    for name, phases in futures.items():
        print()
        output.say(f"{name}: the same values {how} up to {at:,}, and then")
        print_phases(phases, new.run)
