"""Plots the measured, fitted and predicted losses above their rates."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lingsched.analysis import plots
from lingsched.errors import import_extra
from lingsched.forecast.forecaster import Forecaster
from lingsched.forecast.rates import schedule_name
from lingsched.plan import Plan, as_plan
from lingsched.plan.sampling import StepArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 600
_GREYS = ("0.15", "0.45", "0.65")


def plot(
    forecaster: Forecaster, plans: Mapping[str, Plan | Plan.Params], *, force: bool = False
) -> Figure:
    """Draws a forecast, as `lingsched forecast -o` does. Requires the extra `plot`.

    The fitted runs are grey: dots for what was measured, and a line for the law. Each plan has a
    dashed line in colour. A panel below has the rates.

    Args:
        forecaster: The result of `fit`.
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
        [lines[f"{log}: fitted"]] = loss_axes.plot(
            run.steps, forecaster.fitted(run), color=grey, linewidth=1.2
        )
        steps = _sample_steps(0, run.rates.length)
        rate_axes.plot(steps, run.rates.values[steps], color=grey, linewidth=1.2)
    for index, outcome in enumerate(outcomes):
        plan = as_plan(plans[outcome.name])
        line_style = {"color": f"C{index}", "linestyle": "--", "linewidth": 1.2}
        steps = _sample_steps(0, outcome.steps)
        rate = plan[schedule_name(plan, forecaster.schedule)].Replayed()
        rate_axes.plot(steps, rate(steps), **line_style)
        steps = _sample_steps(min(first_step, outcome.steps), outcome.steps)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `compare` reports the same warnings.
            losses = forecaster.loss(plan, steps, force=force)
        kind = "FORCED guess" if outcome.overruled else "predicted"
        label = f"{outcome.name}: {kind}, to {outcome.loss:.3f}"
        [lines[label]] = loss_axes.plot(steps, losses, **line_style)
    for axes in panels:
        plots.apply_style(axes, log_x=False, log_y=False)
    plots.add_legend(loss_axes, lines)
    loss_axes.set_ylabel(plots.printable(forecaster.runs[0].column), parse_math=False)
    rate_axes.set(xlabel="steps", ylabel="learning rate")
    return figure


def _sample_steps(first: int, last: int) -> StepArray:
    return np.unique(np.linspace(first, last, _POINTS).astype(np.int64))
