"""Draws plans with matplotlib, through no window and no global state."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lingsched import units
from lingsched._io import files
from lingsched.analysis import tracing
from lingsched.analysis.group_lines import GroupLine, group_lines
from lingsched.errors import ConfigError, import_extra, reading
from lingsched.logs import Log
from lingsched.plan import Plan, sampling
from lingsched.plan.landmarks import Stretch, landmarks_of
from lingsched.plan.profiles import Profile, profile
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
_MOST_FULL_PANELS = 40

_BAND_OPACITY = 0.5

_MOST_PHASE_ENDS = 16
"""With more, such as those of a cycle, their lines would hide the curve, and none is drawn."""

_LABELS_ACROSS = 60
"""How many upright labels fit side by side in a panel."""

_LOG_GROUPS = 400
"""A log's rows are drawn in this many groups, each by its lowest and its highest rate."""

_DASHES = ((5, 2), (1, 1.5), (6, 2, 1, 2), (3, 4))
"""The lengths of the strokes and gaps in the lines of an optimizer's groups, which take turns."""

_MOST_GROUPS_LABELLED = 8
"""For each plan in a panel. A longer legend would not fit."""


def plot(
    plans: Mapping[str, Plan | BaseSchedule],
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
    always gets one. Where waves are too close to tell apart, a band shows their lowest and highest
    values. A panel says so if it rests on a sample. No window is opened.

    >>> from lingsched import schedule
    >>> short = schedule.Cosine.Params().Set(total_steps=1000).Instantiate()
    >>> long = schedule.Cosine.Params().Set(total_steps=2000).Instantiate()
    >>> plot({"short": short, "long": long}).savefig("rates.png")  # doctest: +SKIP

    Args:
        plans: Instantiated plans, or single schedules, by their labels in the legend.
        x: The unit of the horizontal axis: `steps`, `tokens`, `examples` or `epochs`.
        log_x: Whether the horizontal axis is logarithmic.
        log_y: Whether the vertical axis is logarithmic.
        logs: What a run of the first plan logged, by the name of the panel to draw it in.

    Returns:
        A matplotlib figure.

    Raises:
        ConfigError: If a run lacks the facts to count in the unit `x`, such as its batch size.
        ImportError: If matplotlib is not installed.
    """
    schedules_by_label = {label: _named_schedules(plan) for label, plan in plans.items()}
    names: list[str] = []
    groups_by_label = {label: group_lines(plan) for label, plan in plans.items()}
    for label, schedules in schedules_by_label.items():
        names += [name for name in schedules if name not in names]
        names += [name for name in groups_by_label[label] if name not in names]
    height = _AXIS_HEIGHT + _PANEL_HEIGHT * min(len(names), _MOST_FULL_PANELS)
    figure_class = import_extra("matplotlib.figure", "plot").Figure
    figure: Figure = figure_class(figsize=(_WIDTH, height), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for name, axes in zip(names, panels, strict=True):
        # The scales come first, since a curve is traced to suit them.
        style(axes, log_x=log_x, log_y=log_y)
        lines = {}
        for index, (label, schedules) in enumerate(schedules_by_label.items()):
            groups = groups_by_label[label].get(name, [])
            colour = f"C{index}"
            with reading(label):
                if name in schedules:
                    # In one plan, the legend tells the schedule from the groups that scale it.
                    own_label = name if groups and len(plans) == 1 else label
                    lines[own_label] = _draw_schedule(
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
    panels[-1].set_xlabel(x)
    return figure


def render(figure: Figure, file_format: str) -> bytes:
    """The figure as a file in one of the `FORMATS`."""
    stream = io.BytesIO()
    figure.savefig(stream, format=file_format, dpi=130)
    return stream.getvalue()


def format_of(path: files.PathLike) -> str:
    """The one of the `FORMATS` that a file's name ends in."""
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise ConfigError("must end in .png, .svg or .pdf", source=str(path))
    return file_format


def _named_schedules(subject: Plan | BaseSchedule) -> Mapping[str, BaseSchedule]:
    if isinstance(subject, Plan):
        return subject
    return {"value": subject}


def _draw_schedule(
    axes: Axes, schedule: BaseSchedule, unit: str, *, colour: str, label_phases: bool
) -> Line2D:
    """Draws the curve, and a dotted line where each of its phases ends."""
    schedule = schedule.Replayed()
    run = schedule.run
    length = sampling.horizon(schedule.curve, run.total_steps)
    seen = profile(schedule.curve, length)
    line = _draw_curve(axes, seen, run, unit, colour)
    line.set_linewidth(1.6)

    # The last phase ends with the run, at the edge of the panel.
    phases = landmarks_of(schedule, seen).phases[:-1]
    if len(phases) > _MOST_PHASE_ENDS:
        return line
    half_height = float(np.nanmax(seen.values, initial=0)) / 2
    last_labelled_step = -math.inf
    for phase in phases:
        [position] = _amounts([phase.stop], run, unit)
        axes.axvline(position, color=colour, linewidth=0.7, linestyle=":", alpha=0.6)
        has_room = phase.stop - last_labelled_step > length / _LABELS_ACROSS
        if label_phases and has_room:
            # The label goes to the edge that the curve is further from.
            _label_phase(axes, phase, position, at_bottom=phase.last > half_height)
            last_labelled_step = phase.stop
    return line


def _draw_curve(axes: Axes, seen: Profile, run: Run, unit: str, colour: str) -> Line2D:
    """Draws a line, which gives way to a band wherever the waves are crowded."""
    steps, values, bands = tracing.line_and_bands(seen, log_x=axes.get_xscale() == "log")
    [line] = axes.plot(_amounts(steps, run, unit), values, color=colour)
    for band in bands:
        positions = _amounts(band.steps, run, unit)
        axes.fill_between(positions, band.lows, band.highs, color=colour, alpha=_BAND_OPACITY)
    if not seen.sample.is_complete:
        axes.set_title("from a sample of the steps", loc="right", fontsize=7, color="0.4")
    return line


def _draw_groups(
    axes: Axes,
    groups: Sequence[GroupLine],
    run: Run,
    unit: str,
    prefix: str = "",
    colour: str | None = None,
) -> dict[str, Line2D]:
    """Draws each in dashes, in `colour` or else in one of its own. Gives the legend's entries."""
    entries = {}
    for index, (group, dashes) in enumerate(zip(groups, itertools.cycle(_DASHES))):
        seen = profile(group.curve, group.length)
        if index < _MOST_GROUPS_LABELLED:
            line = _draw_curve(axes, seen, run, unit, colour or f"C{index + 1}")
            line.set(dashes=dashes, linewidth=1.3)
            entries[prefix + group.label] = line
        else:
            line = _draw_curve(axes, seen, run, unit, colour or "0.6")
            line.set_linewidth(0.5)
            entries[f"{prefix}{len(groups) - _MOST_GROUPS_LABELLED} more"] = line
    return entries


def _label_phase(axes: Axes, phase: Stretch, position: float, *, at_bottom: bool) -> None:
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
    """Draws the rows as dots. A long log is thinned in a way that keeps any spike."""
    row_count = len(log.steps)
    extremes = []
    for group in np.array_split(np.arange(row_count), min(row_count, _LOG_GROUPS)):
        rates = log.rates[group]
        extremes += [group[np.argmin(rates)], group[np.argmax(rates)]]
    rows = np.unique(extremes)
    positions = _amounts(log.steps[rows], run, unit)
    [dots] = axes.plot(positions, log.rates[rows], "k.", markersize=3, alpha=0.7)
    return dots


def add_legend(axes: Axes, lines: Mapping[str, Line2D]) -> None:
    """Adds a legend of these lines, whose labels may be any text."""
    # The labels are set afterwards, since a legend drops one that begins with an underscore.
    legend = axes.legend(lines.values(), [" "] * len(lines), frameon=False, fontsize=9)
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=printable(label), parse_math=False)


def _amounts(steps: Iterable[float], run: Run, unit: str) -> list[float]:
    """How much of `unit` the run has consumed by each step."""
    return [float(run.consumed(math.ceil(step), unit)) for step in steps]


def style(axes: Axes, *, log_x: bool, log_y: bool) -> None:
    """Gives a panel the scales and the look that all of ours have."""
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
    """Text from a config, without the control characters that would make an SVG invalid."""
    return "".join(char if char.isprintable() else "?" for char in text)
