"""Finds the plan that a run trails, as when mixed precision skips updates."""

import functools
from dataclasses import replace

import numpy as np

from lingsched.analysis.auditing import wrong_step
from lingsched.analysis.auditing.epochs import MeanFit
from lingsched.analysis.inferring.judging import Candidate, Judge
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.search import Search
from lingsched.analysis.inferring.solving import Solver, Trial

ADVICE = (
    "The run trails this plan, as when updates are skipped. "
    "Save it, and `lingsched audit` shows the lags. Few rows may permit other numbers too."
)

_LATER_LAGS = (0, 2, 16, 128)
"""How much further a run may fall behind, after the updates that it skipped at its start."""

_LEAST_ROWS = 12
_MOST_FIRST_LAGS = 4
_MOST_RISES = 0.1
"""The share of rows after the peak that may rise. With more, the log is noise."""


def plan_that_is_trailed(judge: Judge) -> Candidate | None:
    """The shortest plan of which the audit says that lags explain every row, if there is one."""
    likeliest = judge.readings[0]
    if len(likeliest) < _LEAST_ROWS or len(likeliest.rises()) > _MOST_RISES * len(likeliest):
        return None
    search = Search(judge, functools.partial(_only_lags, judge))
    # A lag covers the other numbering of updates, and an epoch's mean has no step to lag by.
    usable = [rows for rows in judge.readings if rows.widths is None]
    if likeliest.convention == "step":
        usable = [likeliest]
    starts = [(rows, first) for rows in usable for first in _first_lags(rows)]
    # Where the rows leave even the first lag open, a wide range of later ones would fit anything.
    is_open = len(starts) > len(usable)
    later_lags = (0, 1) if is_open else _LATER_LAGS
    for later in later_lags:
        search.try_decays(
            [
                Solver(_blurred(rows, first, first + later))
                for rows, first in starts
                if first + later > 0
            ]
        )
        if search.best is not None and not is_open:
            break
    return search.best


def _first_lags(rows: Rows) -> list[float]:
    """How many updates may have been skipped while a warm-up still had its first rate."""
    summit, _ = rows.summit
    if rows.convention != "step" or summit == 0:
        return [0]
    risen = int(rows.changes[0])
    if risen == 1 and (rows.rates[0] != 0 or rows.steps[0] == 0):
        return [0]
    low, high = rows.steps[risen - 1], rows.steps[risen]
    if summit - risen < 2:
        return [high - count for count in range(1, _MOST_FIRST_LAGS + 1) if high - count >= low]
    slope = (rows.rates[summit - 1] - rows.rates[risen]) / (rows.steps[summit - 1] - high)
    return [np.clip(np.round(high - (rows.rates[risen] - rows.rates[0]) / slope), low, high)]


def _blurred(rows: Rows, least: float, most: float) -> Rows:
    """The rows at the middle of a range of lags, with slack for any lag in it."""
    slopes = np.abs(np.diff(rows.rates)) / np.maximum(np.diff(rows.steps), 1)
    steepest = np.maximum(np.append(slopes, 0), np.append(0, slopes))
    steps = np.maximum(rows.steps - (least + most) / 2, 0)
    return replace(rows, steps=steps, slack=rows.slack + steepest * (most - least), is_blurred=True)


def _only_lags(judge: Judge, trial: Trial, rows: Rows) -> bool:
    found = judge.audit_readings(trial, rows)
    # These are the readings in which the audit looks for a lag.
    usable = found[:1] if rows.convention == "step" else found
    return any(
        explanation(reading.fit, reading.rows_explained, reading.numbered_from)
        for explanation in (wrong_step.constant_lag, wrong_step.growing_lag)
        for reading in usable
        if not reading.matches and not isinstance(reading.fit, MeanFit)
    )
