"""Runs of the recipes with one fault or none, and the sparse, rounded logs that they leave."""

import functools

import numpy as np

import lingsched
from lingsched.analysis import Log
from tests.support import CONFIGS

KINDS = [None, "lag", "scale", "pace", "restart", "frozen"]
RECIPES = [path for path in sorted(CONFIGS.glob("*.yaml")) if path.stem != "digits"]


@functools.cache
def _plan(path):
    return lingsched.load(path).Instantiate()


def _applied(kind, s, t, total, rng):
    """The rate of each update `t`."""
    onset = int(total * rng.uniform(0.1, 0.8))
    if kind == "lag" and rng.random() < 0.5:
        return s(np.maximum(t - rng.choice([-2, 2, 3, 10, 50]), 0))
    if kind == "lag":
        skips = np.sort([*range(rng.integers(0, 6)), *rng.integers(0, total, rng.integers(2, 12))])
        return s(t - np.searchsorted(skips, t))
    if kind == "scale":
        return s(t) * rng.choice([0.1, 0.125, 0.5, 2, 8, 8**0.5, 1000])
    if kind == "pace":
        k = rng.choice([2, 3, 4, 8, 16])
        return s(t * k if rng.random() < 0.5 else t // k)
    if kind == "restart":
        return s(np.where(t < onset, t, t - onset))
    return s(np.minimum(t, onset) if kind == "frozen" else t)


def simulate(seed):
    """The schedule, the log, the kind of fault, and whether the log can show it."""
    rng = np.random.default_rng(seed)
    plan, kind = _plan(RECIPES[seed % len(RECIPES)]), KINDS[rng.integers(len(KINDS))]
    s, total = next(iter(plan.values())), plan.total_steps
    spacing, from_1 = total // rng.integers(40, 1500) + 1, rng.integers(2)
    steps = np.arange(spacing if from_1 else 0, total, spacing)
    exact = _applied(kind, s, steps - from_1, total, rng)
    if rng.random() < 0.5:
        rates, rounding = exact.astype(np.float32).astype(float), 1e-5
    else:
        rates, rounding = np.array([float(f"{rate:.3g}") for rate in exact]), 1e-2
    # It shows if, however updates are numbered, three rows are off by more than their rounding.
    floor = 1e-6 * rates.max()
    shows = all(
        np.sum(~np.isclose(rates, s(np.maximum(steps - lag, 0)), rounding, floor)) >= 3
        for lag in (0, 1)
    )
    return s, Log(steps, rates), kind, shows
