"""`lingsched show`."""

import argparse

from lingsched import analysis
from lingsched.analysis.group_text import describe_optimizer
from lingsched.cli import drawing, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.cli.phases import print_phases
from lingsched.hyperparams import registry
from lingsched.plan import sampling
from lingsched.plan.groups import groups_of
from lingsched.plan.landmarks import landmarks_of
from lingsched.plan.profiles import profile

SUMMARY = "Draw each schedule in the terminal, with its landmarks."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help=options.CONFIG_HELP)
    options.add_reading(parser)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    plan = inputs.load_plan(args.config, args)
    outlines = {}
    drawings = {}
    for name, schedule in plan.items():
        replayed = schedule.Replayed()
        seen = profile(replayed.curve, sampling.horizon(replayed.curve, plan.total_steps))
        outlines[name] = landmarks_of(replayed, seen)
        if args.format != "json":
            drawings[name] = drawing.draw(seen)
    optimizer = analysis.outline_optimizer(plan) if groups_of(plan) else None
    if args.format == "json":
        result: dict[str, object] = {"total_steps": plan.total_steps, "schedules": outlines}
        if optimizer is not None:
            result["optimizer"] = optimizer
        output.print_json(result)
        return ExitCode.OK
    if plan.total_steps is None:
        output.remark("the run has no length, so one is chosen; give it with --set run.length=N")
    for index, (name, outline) in enumerate(outlines.items()):
        schedule = plan[name]
        if index > 0:
            print()
        output.say(f"{name}: {registry.config_name(type(schedule))}")
        print()
        print(drawings[name])
        print()
        _print_main_values(outline)
        print()
        print_phases(outline.phases, plan.run)
    if optimizer is not None:
        _print_optimizer(optimizer)
    return ExitCode.OK


def _print_optimizer(optimizer: analysis.OptimizerOutline) -> None:
    for description in describe_optimizer(optimizer):
        print()
        output.say(description.title)
        output.table(description.facts.items(), align=["left", "left"])


def _print_main_values(outline: analysis.Landmarks) -> None:
    rows = [
        ("first", f"{outline.first:.6g}", "at step 0"),
        ("peak", f"{outline.peak:.6g}", f"at step {outline.peak_step:,}"),
        ("last", f"{outline.last:.6g}", f"at step {outline.steps - 1:,}"),
        ("mean", f"{outline.mean:.4g}", ""),
    ]
    output.table(rows, align=["left", "left", "left"])
    if outline.sampled:
        output.say("The drawing, the peak and the mean rest on a sample of the steps.", indent=2)
