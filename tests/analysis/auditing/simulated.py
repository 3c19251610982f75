"""Runs of the recipes with one fault or none, and the sparse, rounded logs that they leave."""

import functools
from typing import NamedTuple

import numpy as np

import lingsched
from lingsched.logs import Log
from lingsched.schedule import BaseSchedule
from tests.support import CONFIGS

FAULTS = [None, "lag", "scale", "pace", "restart", "frozen"]
RECIPES = [path for path in sorted(CONFIGS.glob("*.yaml")) if path.stem != "digits"]


class SimulatedRun(NamedTuple):
    """A schedule, and the log of a run of it. A fault is visible if rounding has not hidden it."""

    schedule: BaseSchedule
    log: Log
    fault: str | None
    is_visible: bool


def simulate(seed):
    rng = np.random.default_rng(seed)
    plan = _plan(RECIPES[seed % len(RECIPES)])
    schedule = next(iter(plan.values()))
    fault = FAULTS[rng.integers(len(FAULTS))]
    row_count = rng.integers(40, 1500)
    spacing = plan.total_steps // row_count + 1
    numbered_from = rng.integers(2)
    first_logged = spacing if numbered_from == 1 else 0
    steps = np.arange(first_logged, plan.total_steps, spacing)
    exact = _applied_rates(fault, schedule, steps - numbered_from, plan.total_steps, rng)
    if rng.random() < 0.5:
        rates = exact.astype(np.float32).astype(float)
        rounding = 1e-5
    else:
        rates = np.array([float(f"{rate:.3g}") for rate in exact])
        rounding = 1e-2
    log = Log(steps, rates)
    return SimulatedRun(schedule, log, fault, is_visible=_departs(log, schedule, rounding))


@functools.cache
def _plan(path):
    return lingsched.load(path).Instantiate()


def _applied_rates(fault, schedule, updates, total_steps, rng):
    onset = int(total_steps * rng.uniform(0.1, 0.8))
    if fault == "lag":
        if rng.random() < 0.5:
            lag = rng.choice([-2, 2, 3, 10, 50])
            return schedule(np.maximum(updates - lag, 0))
        # Mixed precision skips the first few updates, and later one now and then.
        early_skips = np.arange(rng.integers(0, 6))
        later_skips = rng.integers(0, total_steps, size=rng.integers(2, 12))
        skips = np.sort(np.concatenate([early_skips, later_skips]))
        return schedule(updates - np.searchsorted(skips, updates))
    if fault == "scale":
        return schedule(updates) * rng.choice([0.1, 0.125, 0.5, 2, 8, 8**0.5, 1000])
    if fault == "pace":
        ratio = rng.choice([2, 3, 4, 8, 16])
        if rng.random() < 0.5:
            return schedule(updates * ratio)
        return schedule(updates // ratio)
    if fault == "restart":
        return schedule(np.where(updates < onset, updates, updates - onset))
    if fault == "frozen":
        return schedule(np.minimum(updates, onset))
    return schedule(updates)


def _departs(log, schedule, rounding):
    """Whether three rows are off by more than their rounding, however updates are numbered."""
    for numbered_from in (0, 1):
        planned = schedule(np.maximum(log.steps - numbered_from, 0))
        agrees = np.isclose(log.rates, planned, rtol=rounding, atol=1e-6 * log.rates.max())
        if np.count_nonzero(~agrees) < 3:
            return False
    return True
