"""Draws the measured, fitted and predicted losses above their rates."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lingsched.analysis import plots
from lingsched.errors import import_extra
from lingsched.forecast.forecaster import Forecaster
from lingsched.forecast.rates import Rates
from lingsched.plan import Plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_POINTS = 600
_GREYS = ("0.15", "0.45", "0.65")


def plot(
    forecaster: Forecaster, plans: Mapping[str, Plan | Plan.Params], *, force: bool = False
) -> Figure:
    """Draws a forecast, as `lingsched forecast -o` does. It needs the extra `plot`.

    The fitted runs are grey: dots for what was measured, and a line for the law. Each plan has a
    dashed line in colour. A panel below has the rates.

    Args:
        forecaster: What `fit` gave.
        plans: Plans or their Params, by their labels in the legend.
        force: Whether to draw what `compare` would refuse. The legend then says so.

    Returns:
        A matplotlib figure.
    """
    outcomes = forecaster.compare(plans, force=force)
    figure_class = import_extra("matplotlib.figure", "plot").Figure
    figure: Figure = figure_class(figsize=(8, 5.5), layout="constrained")
    panels = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    loss_axes, rate_axes = panels
    first_step = min(int(run.steps[0]) for run in forecaster.runs)
    lines = {}
    logs = [Path(run.log).name for run in forecaster.runs]
    if len(set(logs)) < len(logs):
        logs = [run.log for run in forecaster.runs]
    for index, (log, run) in enumerate(zip(logs, forecaster.runs, strict=True)):
        grey = _GREYS[index % len(_GREYS)]
        [dots] = loss_axes.plot(run.steps, run.losses, ".", color=grey, markersize=3)
        lines[f"{log}: measured"] = dots
        lines[f"{log}: fitted"] = _draw(forecaster, run.rates, int(run.steps[0]), panels, grey, "-")
    for index, outcome in enumerate(outcomes):
        rates = forecaster.whole_run(plans[outcome.name])
        kind = "FORCED guess" if outcome.overruled else "predicted"
        label = f"{outcome.name}: {kind}, to {outcome.loss:.3f}"
        lines[label] = _draw(forecaster, rates, first_step, panels, f"C{index}", "--")
    for axes in panels:
        plots.style(axes, log_x=False, log_y=False)
    plots.add_legend(loss_axes, lines)
    loss_axes.set_ylabel(plots.printable(forecaster.runs[0].column), parse_math=False)
    rate_axes.set(xlabel="steps", ylabel="learning rate")
    return figure


def _draw(
    forecaster: Forecaster,
    rates: Rates,
    first_step: int,
    panels: list[Axes],
    colour: str,
    dash: str,
) -> Line2D:
    loss_axes, rate_axes = panels
    steps = np.unique(np.linspace(0, rates.length, _POINTS).astype(np.int64))
    rate_axes.plot(steps, rates.values[steps], dash, color=colour, linewidth=1.2)
    steps = steps[steps >= min(first_step, rates.length)]
    losses = forecaster.unchecked_loss(rates, steps)
    [line] = loss_axes.plot(steps, losses, dash, color=colour, linewidth=1.2)
    return line
