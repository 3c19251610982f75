"""`lingsched show`: a drawing in Braille characters, and tables of the landmarks and phases."""

import argparse
import sys

import numpy as np

from lingsched import analysis, units
from lingsched.analysis import downsampling
from lingsched.cli import inputs, options, output
from lingsched.cli.output import Alignment, ExitCode
from lingsched.hyperparams import registry
from lingsched.plan.groups import format_outline, optimizer_groups
from lingsched.plan.landmarks import PhaseSummary, landmarks_from_scan
from lingsched.plan.sampling import CurveScan, Values
from lingsched.run import Run

SUMMARY = "Draw each schedule in the terminal, with its main values and its phases."

_MAX_PHASES_SHOWN = 12

# In characters. With the labels to its left, a drawing fits in 80 columns.
_COLUMNS = 66
_ROWS = 10
_LABEL_WIDTH = 11

# A Braille character has 2 by 4 dots.
_DOTS_ACROSS = 2 * _COLUMNS
_DOTS_UP = 4 * _ROWS
_BLANK_BRAILLE = "\u2800"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help=options.CONFIG_HELP)
    options.add_config_options(parser)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    relative: set[int] = set()
    plan = inputs.instantiate(*inputs.load_params([args.config], args, relative=relative))
    nominal = plan.total_steps if relative else None
    summaries = {}
    drawings = {}
    for name, schedule in plan.items():
        replayed = schedule.Replayed()
        scan = CurveScan(replayed.curve, plan.total_steps)
        summaries[name] = landmarks_from_scan(replayed, scan)
        if args.format != "json":
            drawings[name] = _draw(scan, nominal)
    optimizer = analysis.outline_optimizer(plan) if optimizer_groups(plan) else None
    if args.format == "json":
        result: dict[str, object] = {"total_steps": plan.total_steps, "schedules": summaries}
        if relative:
            result["is_length_nominal"] = True
        if optimizer is not None:
            result["optimizer"] = optimizer
        output.print_json(result)
        return ExitCode.OK
    if plan.total_steps is None:
        output.print_note(
            "the run has no length, so one is chosen; give it with --set run.length=N"
        )
    for index, (name, summary) in enumerate(summaries.items()):
        schedule = plan[name]
        if index > 0:
            print()
        output.print_text(f"{name}: {registry.config_name(type(schedule))}")
        print()
        print(drawings[name])
        print()
        _print_main_values(summary, nominal)
        print()
        print_phases(summary.phases, plan.run, nominal)
    if optimizer is not None:
        _print_optimizer(optimizer)
    return ExitCode.OK


def _print_optimizer(optimizer: analysis.OptimizerOutline) -> None:
    for table in format_outline(optimizer):
        print()
        output.print_text(table.title)
        output.print_table(table.rows.items(), align=["left", "left"])


def _print_main_values(summary: analysis.Landmarks, nominal: int | None) -> None:
    rows = [
        ("first", f"{summary.first:.6g}", f"at {output.describe_step(0, nominal)}"),
        ("peak", f"{summary.peak:.6g}", f"at {output.describe_step(summary.peak_step, nominal)}"),
        ("last", f"{summary.last:.6g}", f"at {output.describe_step(summary.steps - 1, nominal)}"),
        ("mean", f"{summary.mean:.4g}", ""),
    ]
    output.print_table(rows, align=["left", "left", "left"])
    if summary.sampled:
        output.print_text(
            "The drawing, the peak and the mean come from a sample of the steps.", indent=2
        )


def print_phases(phases: list[PhaseSummary], run: Run, nominal: int | None = None) -> None:
    """Prints each phase's end in steps, or as a share of a `nominal` length, and in data."""
    unit = _data_unit(phases, run)
    columns: dict[str, Alignment] = {"until" if nominal else "until step": "right"}
    if unit is not None:
        columns[unit] = "right"
    columns |= {"value": "left", "ended by": "left"}
    rows = []
    for phase in phases[:_MAX_PHASES_SHOWN]:
        row = [output.describe_step(phase.stop, nominal).removeprefix("step ")]
        if unit is not None:
            row.append(units.short(float(run.consumed(phase.stop, unit))))
        row += [_format_trend(phase), _format_end_field(phase)]
        rows.append(row)
    output.print_table(rows, align=list(columns.values()), headers=list(columns))
    if len(phases) > _MAX_PHASES_SHOWN:
        output.print_truncation_notice()


def _data_unit(phases: list[PhaseSummary], run: Run) -> str | None:
    """Returns the first of epochs, examples or tokens that the config uses, if any."""
    amounts = [run.params.length] + [phase.written for phase in phases]
    for amount in amounts:
        if amount:
            unit = units.parse(amount).unit
            if unit not in ("steps", "%"):
                return unit
    return None


def _format_trend(phase: PhaseSummary) -> str:
    if phase.trend == "holds":
        return f"holds {phase.first:.3g}"
    return f"{phase.trend} {phase.first:.3g} to {phase.last:.3g}"


def _format_end_field(phase: PhaseSummary) -> str:
    cause = phase.field or "the run"
    if phase.written:
        return f"{cause} ({phase.written})"
    return cause


def _draw(scan: CurveScan, nominal: int | None) -> str:
    """Draws a curve with axes. The y range includes 0, and dense oscillations are filled in."""
    last_step = scan.length - 1
    # A step is rounded to the nearest dot, so each column of dots begins half a dot early.
    edges = (np.arange(_DOTS_ACROSS) - 0.5) * last_step / (_DOTS_ACROSS - 1)
    kept = downsampling.column_extremes(scan, edges)
    steps = scan.steps[kept]
    values = scan.values[kept]
    finite = values[np.isfinite(values)]
    low = finite.min(initial=0)
    high = finite.max(initial=0)
    if high == low:
        high = low + 1
    xs = np.round(steps / max(last_step, 1) * (_DOTS_ACROSS - 1))
    # Halved, since the difference of two huge values of opposite signs would overflow.
    ys = np.round((values / 2 - low / 2) / (high / 2 - low / 2) * (_DOTS_UP - 1))

    labels = {0: f"{high:.4g}", _ROWS - 1: f"{low:.4g}"}
    lines = []
    for index, row in enumerate(_rasterize(xs, ys)):
        label = labels.get(index, "").rjust(_LABEL_WIDTH)
        lines.append(f"{label} |{row}".rstrip())
    margin = " " * _LABEL_WIDTH
    lines.append(f"{margin} +" + "-" * _COLUMNS)
    lines.append(f"{margin}  0" + output.describe_step(last_step, nominal).rjust(_COLUMNS - 1))
    return "\n".join(lines)


def _rasterize(xs: Values, ys: Values) -> list[str]:
    """Returns the rows of characters, from the top, for a line through these dots."""
    # Imported here, so that the other commands start sooner.
    import plotille

    canvas = plotille.Canvas(_COLUMNS, _ROWS, xmin=0, ymin=0, xmax=_DOTS_ACROSS, ymax=_DOTS_UP)
    points = np.column_stack([xs, ys])
    # The first point is joined to itself, so that a run of one step shows too.
    previous = np.vstack([points[0], points[:-1]])
    segments = np.hstack([previous, points])
    segments = segments[np.isfinite(segments).all(axis=1)]
    # Very many samples may fall on the same dots, and plotille draws slowly.
    for x0, y0, x1, y1 in np.unique(segments, axis=0).tolist():
        canvas.line(x0, y0, x1, y1)
    text: str = canvas.plot(linesep="\n")
    rows = text.replace(_BLANK_BRAILLE, " ").splitlines()
    if _can_print_braille():
        return rows
    return ["".join(" " if char == " " else "*" for char in row) for row in rows]


def _can_print_braille() -> bool:
    # A stream with no encoding, such as a `StringIO`, takes any text.
    return not sys.stdout.encoding or sys.stdout.encoding.lower().startswith("utf")
