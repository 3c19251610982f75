"""How two plans differ: in what they say, and in the values that they give."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lingsched.analysis import sampling
from lingsched.errors import join
from lingsched.hyperparams import checking
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule

TOLERANCE = 1e-9


@dataclass(frozen=True)
class Gap:
    """The values of two schedules at one step."""

    step: int
    a: float
    b: float


@dataclass(frozen=True)
class CurveDiff:
    """Where two schedules first differ and differ most, in their first `steps`. None if nowhere."""

    steps: int
    first: Gap | None
    largest: Gap | None


@dataclass(frozen=True)
class Diff:
    """The comparison of two plans.

    Attributes:
        equal: Whether they have the same schedules, and those give the same values.
        fields: The two values of each field that differs. None stands for a default.
        curves: The comparison of each schedule that both have.
        only_in_a: The names of the first plan's other schedules.
        only_in_b: The second plan's.
    """

    equal: bool
    fields: dict[str, tuple[Any, Any]]
    curves: dict[str, CurveDiff]
    only_in_a: list[str]
    only_in_b: list[str]


def diff(a: Plan, b: Plan, until: int | None = None) -> Diff:
    """Compares the updates before step `until`, or else those of the longer run."""
    said = [dict(_leaves(checking.to_plain(plan.params), "")) for plan in (a, b)]
    pairs = {path: (said[0].get(path), said[1].get(path)) for path in said[0] | said[1]}
    fields = {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
    if until is None and (a.total_steps or b.total_steps):
        until = max(a.total_steps or 0, b.total_steps or 0)
    curves = {name: _compare(a[name], b[name], until) for name in a if name in b}
    alone = [[name for name in plan if name not in curves] for plan in (a, b)]
    equal = not any(alone) and not any(curve.first for curve in curves.values())
    return Diff(equal, fields, curves, *alone)


def _leaves(value: Any, path: str) -> list[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        value = {f"[{index}]": item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return [(path, value)]
    return [leaf for key, item in value.items() for leaf in _leaves(item, join(path, key))]


def _compare(a: BaseSchedule, b: BaseSchedule, until: int | None) -> CurveDiff:
    curves = a.Replayed().curve, b.Replayed().curve
    length = 10 * max(sampling.horizon(c, None) for c in curves) if until is None else until
    length = min(length, 2**62)
    steps = np.union1d(*(sampling.sample(curve, length - 1, count=250_000) for curve in curves))

    def both(steps: Any) -> Any:
        return np.array([sampling.evaluate(curve, np.asarray(steps)) for curve in curves])

    # Where a value cancels to about 0, what is left of it is rounding.
    dust = 1e-15 * np.nan_to_num(np.abs(both(steps)), posinf=0).max(initial=0)

    def gaps(steps: Any) -> Any:
        x, y = both(steps)
        with np.errstate(all="ignore"):
            is_close = np.isclose(x, y, TOLERANCE, dust, equal_nan=True)
            return np.where(is_close, 0, np.nan_to_num(np.abs(x - y), nan=np.inf))

    def at(step: int) -> Gap:
        return Gap(step, *both([step]).ravel().tolist())

    for index in np.flatnonzero(gaps(steps))[:1]:
        first = sampling.first(
            lambda t: gaps([t])[0], steps[index - 1] if index else -1, steps[index]
        )
        return CurveDiff(length, at(first), at(sampling.highest(gaps, steps)))
    return CurveDiff(length, None, None)
