"""`lingsched branch`."""

import argparse
from pathlib import Path

from lingsched.cli import destination, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.cli.show import print_phases
from lingsched.errors import ConfigError
from lingsched.hyperparams import plain
from lingsched.plan.branch import BranchResult, branch_plan
from lingsched.plan.branch.advice import flag_name
from lingsched.plan.landmarks import PhaseSummary

SUMMARY = "Write a plan that is the same up to --at, and then has another end or batch size."

# Each argument of `analysis.branch` that has a flag, with the flag's metavar and help.
_END_FLAGS = {
    "cooldown": ("AMOUNT", "end the run this long after --at, with the rate falling to 0"),
    "extend_to": ("AMOUNT", "the run's new length, at which the rate reaches its old final value"),
    "shorten_to": ("AMOUNT", "like --extend-to, for a length that is less than the old one"),
}
_OPTIONAL_FLAGS = {
    "shape": ("NAME", "the decay's shape: linear, cosine, one_minus_sqrt, or any shape of a phase"),
    "power": ("NUMBER", "the exponent of the shape polynomial or cosine"),
    "final": ("RATE", "the rate at the new end"),
    "warmup": ("AMOUNT", "warm up again for this long, from --at"),
    "peak": ("RATE", "the rate at the end of that warm-up (default: the old peak)"),
    "batch_size": ("SIZE", "the batch size from --at on; alone, it keeps the run's length"),
}
_ARGUMENTS = ("at", *_END_FLAGS, *_OPTIONAL_FLAGS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help="the config that the run has followed, with its --set")
    parser.add_argument(
        "--at", required=True, metavar="AMOUNT", help="the checkpoint: 90k, 80%% or 5 epochs"
    )
    end_flags = parser.add_mutually_exclusive_group()
    for name, (metavar, text) in _END_FLAGS.items():
        end_flags.add_argument(flag_name(name), metavar=metavar, help=text)
    for name, (metavar, text) in _OPTIONAL_FLAGS.items():
        parser.add_argument(flag_name(name), metavar=metavar, help=text)
    destination.add_config_options(parser)
    options.add_config_options(parser)
    options.add_set(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    [params] = inputs.load_params([args.config], args)
    old = inputs.instantiate(params, keep_nested=False, report_empty_histories=False)
    given = {name: vars(args)[name] for name in _ARGUMENTS if vars(args)[name] is not None}
    try:
        result = branch_plan(old, **given)
    except ConfigError as error:
        if error.path in _ARGUMENTS:
            error.path = flag_name(error.path)
        raise
    flags = [f"--set {override}" for override in args.set]
    flags += [f"{flag_name(name)} {value}" for name, value in given.items()]
    comment = output.escape(f"Branched from {Path(args.config).name}: {' '.join(flags)}")
    destination.write_config(result.new.params, args, inputs=[args.config], comments=[comment])
    for finding in result.new_findings():
        output.print_note(f"warning: {finding.field}: {finding.problem}. {finding.fix}")
    if destination.is_stdout(args.output):
        return ExitCode.OK
    phases = {name: result.remaining_phases(name) for name in result.new}
    if args.format == "json":
        total_steps = result.new.total_steps
        output.print_json({"at": result.step, "total_steps": total_steps, "schedules": phases})
    else:
        _print_summary(result, phases)
    return ExitCode.OK


def _print_summary(result: BranchResult, phases: dict[str, list[PhaseSummary]]) -> None:
    old_run, new_run = (plain.to_plain(plan.run.params) for plan in (result.old, result.new))
    before, after = (facts.get("length", "(unset)") for facts in (old_run, new_run))
    if before != after:
        output.print_text(f"run.length: {before} -> {after}")
    elif result.new.total_steps is not None:
        output.print_text(f"run.length: still {after}, which is {result.new.total_steps:,} updates")
    if old_run.get("batch_size") != new_run.get("batch_size"):
        output.print_text("run.batch_size: rewritten, with the same sizes before the branch")
    coverage = "at a sample of the steps" if result.sampled else "at every step"
    for name, remaining in phases.items():
        print()
        output.print_text(f"{name}: the same values {coverage} up to {result.step:,}, and then")
        print_phases(remaining, result.new.run)
