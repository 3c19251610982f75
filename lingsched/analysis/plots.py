"""Draws plans with matplotlib, through no window and no global state."""

import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lingsched import units
from lingsched._io import files
from lingsched.analysis import sampling
from lingsched.analysis.landmarks import landmarks
from lingsched.errors import ConfigError, import_extra, reading
from lingsched.logs.reading import Log
from lingsched.plan import Plan
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

FORMATS = ("png", "svg", "pdf")
_PHASES_MARKED, _POINTS_SHOWN = 16, 400


def plot(
    plans: Mapping[str, Plan | BaseSchedule],
    *,
    x: str = "steps",
    log_x: bool = False,
    log_y: bool = False,
    logs: Mapping[str, Log] | None = None,
) -> Any:
    """A matplotlib figure with a panel for each schedule, and the plans on shared axes.

    Args:
        plans: Plans, or single schedules, by their labels.
        x: `steps`, `tokens`, `examples` or `epochs`.
        log_x: Whether that axis is logarithmic.
        log_y: Whether the values' axis is.
        logs: What a run of the first plan logged, by the name of the schedule.
    """
    named = {label: p if isinstance(p, Plan) else {"value": p} for label, p in plans.items()}
    names = list(dict.fromkeys(name for plan in named.values() for name in plan))
    figure = import_extra("matplotlib.figure", "plot").Figure(
        figsize=(8, 0.9 + 2.6 * min(len(names), 40)), layout="constrained"
    )
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for name, axes in zip(names, panels, strict=True):
        drawn = {}
        for index, (label, plan) in enumerate(named.items()):
            if name in plan:
                with reading(label):
                    drawn[label] = _draw(axes, plan[name], x, f"C{index}", named=len(plans) == 1)
        if log := (logs or {}).get(name):
            drawn["logged"] = _scatter(axes, log, next(iter(plans.values())).run, x)
        if len(drawn) > 1 or len(plans) > 1:
            legend = axes.legend(drawn.values(), [" "] * len(drawn), frameon=False, fontsize=9)
            # Set afterwards, since a legend drops a label that begins with an underscore.
            for text, label in zip(legend.get_texts(), drawn, strict=True):
                text.set(text=_printable(label), parse_math=False)
        axes.set_ylabel(_printable(name), parse_math=False)
        _style(axes, log_x=log_x, log_y=log_y)
    panels[-1].set_xlabel(x)
    return figure


def render(figure: Any, kind: str) -> bytes:
    """The figure as a file of one of the `FORMATS`."""
    figure.savefig(stream := io.BytesIO(), format=kind, dpi=130)
    return stream.getvalue()


def save(figure: Any, path: files.PathLike) -> None:
    """Writes the figure, whole or not at all, in the format that its name ends in."""
    if (kind := Path(path).suffix.lower()[1:]) not in FORMATS:
        raise ConfigError("must end in .png, .svg or .pdf", source=str(path))
    with files.replacing(path) as scratch:
        scratch.write_bytes(render(figure, kind))


def _draw(axes: Any, schedule: BaseSchedule, unit: str, colour: str, *, named: bool) -> Any:
    curve, run = schedule.Replayed().curve, schedule.run
    length = sampling.horizon(curve, run.total_steps)
    steps, values = sampling.trace(curve, length)
    [line] = axes.plot(_amounts(steps, run, unit), values, color=colour, linewidth=1.6)
    phases = landmarks(schedule, run.total_steps).phases[:-1]
    labelled, middle = -math.inf, np.nanmax(values, initial=0) / 2
    for phase in phases if len(phases) <= _PHASES_MARKED else ():
        [place] = _amounts([phase.stop], run, unit)
        axes.axvline(place, color=colour, linewidth=0.7, linestyle=":", alpha=0.6)
        if named and phase.stop - labelled > length / 60:
            # Beside the end of its phase, at the edge that the curve is further from.
            labelled, is_low = phase.stop, phase.last > middle
            axes.annotate(
                _printable(phase.field),
                *((place, 0.08 if is_low else 0.92), (-2, 0), ("data", "axes fraction")),
                textcoords="offset points",
                rotation=90,
                ha="right",
                va="bottom" if is_low else "top",
                fontsize=7,
                color="0.4",
                parse_math=False,
            )
    return line


def _scatter(axes: Any, log: Log, run: Run, unit: str) -> Any:
    """A long log is thinned to the lowest and the highest rate of each stretch."""
    stretches = np.array_split(np.arange(len(log.steps)), min(len(log.steps), _POINTS_SHOWN))
    rows = np.unique([s[pick(log.rates[s])] for s in stretches for pick in (np.argmin, np.argmax)])
    places = _amounts(log.steps[rows], run, unit)
    return axes.plot(places, log.rates[rows], "k.", markersize=3, alpha=0.7)[0]


def _amounts(steps: Any, run: Run, unit: str) -> list[float]:
    return [float(run.consumed(math.ceil(step), unit)) for step in steps]


def _style(axes: Any, *, log_x: bool, log_y: bool) -> None:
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


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)
