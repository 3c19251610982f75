"""Draws plans with matplotlib, without opening a window or using pyplot's global state."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lingsched import units
from lingsched._io import files
from lingsched.analysis import downsampling
from lingsched.curves import Curve
from lingsched.errors import ConfigError, error_source, import_extra
from lingsched.logs import Log
from lingsched.plan import Plan, sampling
from lingsched.plan.groups import LAYER_LABELS, UNGROUPED_LABEL, optimizer_groups, rate_curves
from lingsched.plan.landmarks import PhaseSummary, landmarks_from_scan
from lingsched.plan.sampling import CurveScan
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

FORMATS = ("png", "svg", "pdf")

# In inches. With very many panels the figure stops growing, since an image's size is limited.
_WIDTH = 8
_AXIS_HEIGHT = 0.9
_PANEL_HEIGHT = 2.6
_MAX_FULL_HEIGHT_PANELS = 40

_BAND_OPACITY = 0.5

_MAX_PHASE_BOUNDARIES = 16
"""With more phases, as in a cycle, no boundary is drawn, since the lines would hide the curve."""

_MAX_PHASE_LABELS = 60
"""How many vertical labels fit side by side in a panel."""

_LOG_BINS = 400
"""A log's rows are split into this many bins, and each bin's minimum and maximum are drawn."""

_DASHES = ((5, 2), (1, 1.5), (6, 2, 1, 2), (3, 4))
"""The dash patterns that the lines of an optimizer's groups cycle through."""

_MAX_LABELLED_GROUPS = 8
"""For each plan in a panel. A longer legend would not fit."""

_MAX_PATTERN_LENGTH = 32
"""In characters. A label with a longer pattern would cover the curves."""


class _GroupLine(NamedTuple):
    """A group's rate, to draw for the first `length` steps."""

    label: str
    curve: Curve
    length: int


def plot(
    plans: Mapping[str, Plan | BaseSchedule] | BaseSchedule | BaseSchedule.Params,
    *,
    x: str = "steps",
    log_x: bool = False,
    log_y: bool = False,
    logs: Mapping[str, Log] | None = None,
) -> Figure:
    """Draws plans on shared axes, as `lingsched plot` does. It needs the extra `plot`.

    Each name of a schedule gets a panel, with a line for each plan that has it. Single schedules
    share a panel named `value`. A group of the optimizer whose rate is scaled or fixed gets a
    dashed line. With `layer_decay`, that is the rate of its highest layer, and the layer below
    always gets one. Where oscillations are too dense to draw, a band shows their envelope. A panel
    says so if it was drawn from a sample of the steps. No window is opened.

    >>> from lingsched import schedule
    >>> short = schedule.Cosine.Params().Set(total_steps=1000).Instantiate()
    >>> long = schedule.Cosine.Params().Set(total_steps=2000).Instantiate()
    >>> plot({"short": short, "long": long}).savefig("rates.png")  # doctest: +SKIP

    Args:
        plans: Instantiated plans, or single schedules, by their labels in the legend. A lone
            schedule needs no label.
        x: The unit of the horizontal axis: `steps`, `tokens`, `examples`, `epochs` or `%`.
        log_x: Whether the horizontal axis is logarithmic.
        log_y: Whether the vertical axis is logarithmic.
        logs: Logs of a run of the first plan, by the name of the panel to draw each in.

    Returns:
        A matplotlib figure.

    Raises:
        ConfigError: If a run lacks a field that the unit `x` needs, such as its batch size.
        ImportError: If matplotlib is not installed.
    """
    if isinstance(plans, BaseSchedule.Params):
        plans = plans.Instantiate()
    if isinstance(plans, BaseSchedule):
        plans = {type(plans).__name__: plans}
    schedules_by_label = {label: _named_schedules(plan) for label, plan in plans.items()}
    names: list[str] = []
    groups_by_label = {label: _group_lines(plan) for label, plan in plans.items()}
    for label, schedules in schedules_by_label.items():
        names += [name for name in schedules if name not in names]
        names += [name for name in groups_by_label[label] if name not in names]
    height = _AXIS_HEIGHT + _PANEL_HEIGHT * min(len(names), _MAX_FULL_HEIGHT_PANELS)
    figure_class = import_extra("matplotlib.figure", "plot").Figure
    figure: Figure = figure_class(figsize=(_WIDTH, height), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for name, axes in zip(names, panels, strict=True):
        # The scales come first, since downsampling depends on them.
        apply_style(axes, log_x=log_x, log_y=log_y)
        lines = {}
        for index, (label, schedules) in enumerate(schedules_by_label.items()):
            groups = groups_by_label[label].get(name, [])
            colour = f"C{index}"
            with error_source(label):
                if name in schedules:
                    # In one plan, the legend distinguishes the schedule from its groups.
                    line_label = name if groups and len(plans) == 1 else label
                    lines[line_label] = _draw_schedule(
                        axes, schedules[name], x, colour=colour, label_phases=len(plans) == 1
                    )
                if len(plans) == 1:
                    lines |= _draw_groups(axes, groups, plans[label].run, x)
                else:
                    lines |= _draw_groups(axes, groups, plans[label].run, x, f"{label}: ", colour)
        if logs is not None and name in logs:
            first_plan = next(iter(plans.values()))
            lines["logged"] = _draw_log(axes, logs[name], first_plan.run, x)
        if len(lines) > 1 or len(plans) > 1:
            add_legend(axes, lines)
        axes.set_ylabel(printable(name), parse_math=False)
    panels[-1].set_xlabel("% of the run" if x == "%" else x)
    return figure


def render(figure: Figure, file_format: str) -> bytes:
    """Returns the figure as a file's content, in one of the `FORMATS`."""
    stream = io.BytesIO()
    figure.savefig(stream, format=file_format, dpi=130)
    return stream.getvalue()


def format_from_suffix(path: files.PathLike) -> str:
    """Returns the format that a file's suffix names. Raises unless it is one of the `FORMATS`."""
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise ConfigError("must end in .png, .svg or .pdf", source=str(path))
    return file_format


def _named_schedules(subject: Plan | BaseSchedule) -> Mapping[str, BaseSchedule]:
    if isinstance(subject, Plan):
        return subject
    return {"value": subject}


def _group_lines(subject: Plan | BaseSchedule) -> dict[str, list[_GroupLine]]:
    """Returns the groups' rates that no schedule's own line shows, by the name of their panel.

    A rate goes in the panel of the schedule that it scales. A fixed rate goes in the section's.
    """
    if not isinstance(subject, Plan) or not optimizer_groups(subject):
        return {}
    rates = rate_curves(subject)
    lines: dict[str, list[_GroupLine]] = {}
    for rate in rates:
        panel = rate.schedule_name or rates[0].schedule_name or "learning_rate"
        label = UNGROUPED_LABEL
        if rate.group is not None:
            pattern = optimizer_groups(subject)[rate.group].selector
            if len(pattern) > _MAX_PATTERN_LENGTH:
                pattern = pattern[:_MAX_PATTERN_LENGTH] + "..."
            label = f"groups[{rate.group}]: {pattern}"
        labels = [label]
        if rate.layer_decay is not None:
            labels = [f"{label}, {layer}" for layer in LAYER_LABELS]
        for depth, label in enumerate(labels):
            if depth == 0 and rate.schedule_name is not None and rate.scale == 1:
                continue  # This is the schedule's own line.
            curve = rate.curve(depth)
            # If the run has no length, a line is as long as that of the panel's schedule.
            panel_curve = subject[panel].Replayed().curve if panel in subject else curve
            length = sampling.horizon(panel_curve, subject.total_steps)
            lines.setdefault(panel, []).append(_GroupLine(label, curve, length))
    return lines


def _draw_schedule(
    axes: Axes, schedule: BaseSchedule, unit: str, *, colour: str, label_phases: bool
) -> Line2D:
    """Draws the curve, and a dotted line where each of its phases ends."""
    schedule = schedule.Replayed()
    run = schedule.run
    scan = CurveScan(schedule.curve, run.total_steps)
    line = _draw_curve(axes, scan, run, unit, colour)
    line.set_linewidth(1.6)

    # The last phase ends with the run, at the edge of the panel.
    phases = landmarks_from_scan(schedule, scan).phases[:-1]
    if len(phases) > _MAX_PHASE_BOUNDARIES:
        return line
    half_height = float(np.nanmax(scan.values, initial=0)) / 2
    last_labelled_step = -math.inf
    for phase in phases:
        [position] = _x_positions([phase.stop], run, unit)
        axes.axvline(position, color=colour, linewidth=0.7, linestyle=":", alpha=0.6)
        has_room = phase.stop - last_labelled_step > scan.length / _MAX_PHASE_LABELS
        if label_phases and has_room:
            # The label goes to the edge that the curve is further from.
            _label_phase(axes, phase, position, at_bottom=phase.last > half_height)
            last_labelled_step = phase.stop
    return line


def _draw_curve(axes: Axes, scan: CurveScan, run: Run, unit: str, colour: str) -> Line2D:
    """Draws a line, and a band instead wherever the oscillations are too dense."""
    steps, values, bands = downsampling.line_and_bands(scan, log_x=axes.get_xscale() == "log")
    [line] = axes.plot(_x_positions(steps, run, unit), values, color=colour)
    for band in bands:
        positions = _x_positions(band.steps, run, unit)
        axes.fill_between(positions, band.lows, band.highs, color=colour, alpha=_BAND_OPACITY)
    if not scan.sample.is_complete:
        axes.set_title("from a sample of the steps", loc="right", fontsize=7, color="0.4")
    return line


def _draw_groups(
    axes: Axes,
    groups: Sequence[_GroupLine],
    run: Run,
    unit: str,
    prefix: str = "",
    colour: str | None = None,
) -> dict[str, Line2D]:
    """Draws dashed lines, in `colour` or else each in its own. Returns the legend's entries."""
    entries = {}
    for index, (group, dashes) in enumerate(zip(groups, itertools.cycle(_DASHES))):
        scan = CurveScan(group.curve, group.length)
        if index < _MAX_LABELLED_GROUPS:
            line = _draw_curve(axes, scan, run, unit, colour or f"C{index + 1}")
            line.set(dashes=dashes, linewidth=1.3)
            entries[prefix + group.label] = line
        else:
            line = _draw_curve(axes, scan, run, unit, colour or "0.6")
            line.set_linewidth(0.5)
            entries[f"{prefix}{len(groups) - _MAX_LABELLED_GROUPS} more"] = line
    return entries


def _label_phase(axes: Axes, phase: PhaseSummary, position: float, *, at_bottom: bool) -> None:
    axes.annotate(
        printable(phase.field),
        xy=(position, 0.08 if at_bottom else 0.92),
        xycoords=("data", "axes fraction"),
        xytext=(-2, 0),
        textcoords="offset points",
        rotation=90,
        horizontalalignment="right",
        verticalalignment="bottom" if at_bottom else "top",
        fontsize=7,
        color="0.4",
        parse_math=False,
    )


def _draw_log(axes: Axes, log: Log, run: Run, unit: str) -> Line2D:
    """Draws the rows as dots. A long log is downsampled without losing any spike."""
    row_count = len(log.steps)
    extremes = []
    for rows in np.array_split(np.arange(row_count), min(row_count, _LOG_BINS)):
        rates = log.rates[rows]
        extremes += [rows[np.argmin(rates)], rows[np.argmax(rates)]]
    rows = np.unique(extremes)
    positions = _x_positions(log.steps[rows], run, unit)
    [dots] = axes.plot(positions, log.rates[rows], "k.", markersize=3, alpha=0.7)
    return dots


def add_legend(axes: Axes, lines: Mapping[str, Line2D]) -> None:
    """Adds a legend of these lines, whose labels may be any text."""
    # The labels are set afterwards, since a legend drops one that begins with an underscore.
    legend = axes.legend(lines.values(), [" "] * len(lines), frameon=False, fontsize=9)
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=printable(label), parse_math=False)


def _x_positions(steps: Iterable[float], run: Run, unit: str) -> list[float]:
    """Returns how much of `unit` the run has consumed by each step."""
    return [float(run.consumed(math.ceil(step), unit)) for step in steps]


def apply_style(axes: Axes, *, log_x: bool, log_y: bool) -> None:
    """Sets a panel's scales, and applies the style that all lingsched plots have."""
    if log_x:
        axes.set_xscale("log", nonpositive="mask")
    if log_y:
        axes.set_yscale("log", nonpositive="mask")
    else:
        axes.ticklabel_format(axis="y", scilimits=(-3, 4))
    axes.margins(x=0.025)
    axes.xaxis.set_major_formatter(lambda amount, _: units.short(amount))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def printable(text: str) -> str:
    """Replaces the control characters in text from a config, which would make an SVG invalid."""
    return "".join(char if char.isprintable() else "?" for char in text)
