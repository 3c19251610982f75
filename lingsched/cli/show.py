"""`show`: Draw each schedule in the terminal, with its landmarks."""

import argparse
import sys

import numpy as np

from lingsched import analysis, units
from lingsched.analysis import sampling
from lingsched.cli import options, output
from lingsched.hyperparams import registry
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

_COLUMNS, _ROWS = 66, 10
_PHASES_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help=options.CONFIG_HELP)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    plan = options.load_plan(args.config, args.set)
    found = {name: analysis.landmarks(s, plan.total_steps) for name, s in plan.items()}
    if args.format == "json":
        output.print_json({"total_steps": plan.total_steps, "schedules": found})
        return 0
    if plan.total_steps is None:
        output.remark("the run has no length, so one is chosen; give it with --set run.length=N")
    for index, (name, marks) in enumerate(found.items()):
        if index:
            print()
        output.say(f"{name}: {registry.config_name(type(plan[name]))}")
        print(f"\n{_drawing(plan[name].Replayed(), marks.steps)}\n")
        _print_landmarks(marks, plan.run)
    return 0


def _drawing(schedule: BaseSchedule, length: int) -> str:
    import plotille

    steps = sampling.sample(schedule.curve, length - 1, count=4 * _COLUMNS)
    values = sampling.evaluate(schedule.curve, steps)
    finite = values[np.isfinite(values)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    high = high if high > low else low + 1
    # In dots, of which a character has 2 by 4.
    xs = np.round(steps / max(length - 1, 1) * (2 * _COLUMNS - 1))
    ys = np.round((values / 2 - low / 2) / (high / 2 - low / 2) * (4 * _ROWS - 1))
    canvas = plotille.Canvas(_COLUMNS, _ROWS, 0, 0, 2 * _COLUMNS, 4 * _ROWS)
    before, after = np.r_[0, : len(xs) - 1], np.arange(len(xs))
    segments = np.stack([xs[before], ys[before], xs[after], ys[after]], axis=1)
    for segment in np.unique(segments[np.isfinite(segments).all(axis=1)], axis=0):
        canvas.line(*segment.tolist())
    labels = {0: f"{high:.4g}", _ROWS - 1: f"{low:.4g}"}
    rows = canvas.plot("\n").replace("\u2800", " ").splitlines()
    if not (sys.stdout.encoding or "utf").lower().startswith("utf"):
        rows = ["".join(" " if dots == " " else "*" for dots in row) for row in rows]
    lines = [f"{labels.get(i, ''):>11} |{row}".rstrip() for i, row in enumerate(rows)]
    axis = [f"{'+':>13}{'-' * _COLUMNS}", f"{0:>14}{f'step {length - 1:,}':>{_COLUMNS - 1}}"]
    return "\n".join(lines + axis)


def _print_landmarks(marks: analysis.Landmarks, run: Run) -> None:
    summary = [
        ("first", f"{marks.first:.6g}", "at step 0"),
        ("peak", f"{marks.peak:.6g}", f"at step {marks.peak_step:,}"),
        ("last", f"{marks.last:.6g}", f"at step {marks.steps - 1:,}"),
        ("mean", f"{marks.mean:.4g}", ""),
    ]
    output.table(summary, "<<<")
    print()
    said = [run.params.length, *(phase.written for phase in marks.phases)]
    used = [unit for text in said if (unit := units.parse(text or 0).unit) not in ("steps", "%")][
        :1
    ]
    rows = []
    for phase in marks.phases[:_PHASES_SHOWN]:
        span = f"{phase.first:.3g}" + (f" to {phase.last:.3g}" if phase.trend != "holds" else "")
        end = (phase.field or "the run") + (f" ({phase.written})" if phase.written else "")
        amounts = [units.short(float(run.consumed(phase.stop, unit))) for unit in used]
        rows.append((f"{phase.stop:,}", *amounts, f"{phase.trend} {span}", end))
    output.table(rows, ">" * len(used) + "><<", ["until step", *used, "value", "ended by"])
    if len(marks.phases) > _PHASES_SHOWN:
        print("  ... --format json lists more")
