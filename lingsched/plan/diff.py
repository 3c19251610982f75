"""How two plans differ: in what they say, and in the values that they give."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lingsched import limits
from lingsched.curves import Curve
from lingsched.errors import join
from lingsched.hyperparams import plain
from lingsched.optim.groups import Group
from lingsched.plan import Plan, group_pairs, sampling
from lingsched.plan.groups import groups_of
from lingsched.plan.sampling import StepArray, Values

TOLERANCE = 1e-9
"""The relative difference up to which two values are the same."""

_CANCELLATION = 1e-15
"""Where terms cancel to about 0, rounding leaves up to this share of the curve's highest value."""

_HORIZONS_COMPARED = 10
"""With no run length, the comparison goes well past the last breakpoint, as tails may part late."""


@dataclass(frozen=True)
class Gap:
    """The values `a` and `b` of two schedules at one step."""

    step: int
    a: float
    b: float


@dataclass(frozen=True)
class CurveDiff:
    """The comparison of two schedules' values.

    Attributes:
        steps: The comparison covers the steps before this one.
        first: Where they first differ, or None if they never do.
        largest: Where they differ most, or None if they never do.
        sampled: Whether there were too many steps to compare every one. A difference that was found
            is real, but an earlier or a larger one may have been missed.
    """

    steps: int
    first: Gap | None
    largest: Gap | None
    sampled: bool = False


@dataclass(frozen=True)
class OptimizerDiff:
    """The comparison of what two optimizers follow. Groups are paired by their patterns.

    Attributes:
        curves: The comparison of each pair's rate, with its scale, and of any other value that
            follows different schedules in the two. A name has the group's index in the first plan.
        only_in_a: The pattern of each group that only the first plan has, by its path.
        only_in_b: The same for the second plan.
        reordered: Whether the pairs come in another order, so that they may take other weights.
    """

    curves: dict[str, CurveDiff]
    only_in_a: dict[str, str]
    only_in_b: dict[str, str]
    reordered: bool

    @property
    def equal(self) -> bool:
        """Whether every weight of any model follows the same values in both."""
        if self.only_in_a or self.only_in_b or self.reordered:
            return False
        return all(curve.first is None for curve in self.curves.values())


@dataclass(frozen=True)
class Diff:
    """The comparison of two plans, which `diff` returns.

    Attributes:
        equal: Whether they have the same schedules, and those give the same values; and the same
            groups in the same order, at the same rates. Their `fields` may differ even so, as in a
            fixed `weight_decay`.
        fields: By path, the two values of each field that differs. None stands for a field that
            is at its default, or that the plan does not have.
        curves: By name, the comparison of each schedule that both have. It covers the steps before
            its `steps`. Its `first` and `largest` difference each have a `step` and the values `a`
            and `b`, or are None if the values are the same. It is `sampled` if not every step was
            compared.
        only_in_a: The names of the schedules that only the first plan has.
        only_in_b: The names of the schedules that only the second plan has.
        optimizer: What the schedules alone do not tell, or None if there is nothing of the kind, as
            in most plans without groups. Its `curves` compare each group's rate, with its scale,
            and any value that follows different schedules in the two plans. Its `only_in_a` and
            `only_in_b` have the patterns of unpaired groups, by path, and `reordered` says whether
            the others come in another order.
    """

    equal: bool
    fields: dict[str, tuple[Any, Any]]
    curves: dict[str, CurveDiff]
    only_in_a: list[str]
    only_in_b: list[str]
    optimizer: OptimizerDiff | None = None


def diff(a: Plan, b: Plan, until: int | None = None) -> Diff:
    """Compares two plans, field by field and step by step, as `lingsched diff` does.

    Values are the same within 1e-9 relative, however the plans spell them. Up to a million steps,
    every one is compared. Beyond that, a sample is, and the comparison is marked as `sampled`.

    >>> from lingsched import Plan, schedule
    >>> def plan(drop_at):
    ...     rate = schedule.PiecewiseConstant.Params().Set(boundaries=[drop_at], values=[1.0, 0.1])
    ...     return Plan.Params().Set(run={"length": 1000}, schedules={"lr": rate}).Instantiate()
    >>> diff(plan(600), plan(800)).curves["lr"].first
    Gap(step=600, a=0.1, b=1.0)
    >>> diff(plan(600), plan(800), until=600).equal
    True

    Args:
        a: An instantiated plan.
        b: Another.
        until: Only the updates before this step are compared. By default it is the length of the
            longer run or, if neither has a length, a step far past the last breakpoint.

    Returns:
        The fields that differ, and where the values of each schedule and each group do.

    Raises:
        ConfigError: If a field holds what a config cannot, such as a Python function.
    """
    fields = _differing_fields(a, b)
    if until is None:
        lengths = [plan.total_steps for plan in (a, b) if plan.total_steps is not None]
        until = max(lengths, default=None)
    curves = {
        name: compare_curves(a[name].Replayed().curve, b[name].Replayed().curve, until)
        for name in a
        if name in b
    }
    only_in_a = [name for name in a if name not in b]
    only_in_b = [name for name in b if name not in a]
    same_values = all(curve.first is None for curve in curves.values())
    optimizer = _compare_optimizers(a, b, until)
    same_optimizer = optimizer is None or optimizer.equal
    return Diff(
        equal=same_values and same_optimizer and not only_in_a and not only_in_b,
        fields=fields,
        curves=curves,
        only_in_a=only_in_a,
        only_in_b=only_in_b,
        optimizer=optimizer,
    )


def _compare_optimizers(a: Plan, b: Plan, until: int | None) -> OptimizerDiff | None:
    groups_a, groups_b = groups_of(a), groups_of(b)
    pairs = group_pairs.pair_up(groups_a, groups_b)
    compared: list[group_pairs.CurvePair] = []
    if a.optimizer is not None and b.optimizer is not None:
        compared += group_pairs.section_curves(a.optimizer, b.optimizer)
    for index_a, index_b in pairs.items():
        place = f"optimizer.groups[{index_a}]"
        compared += group_pairs.group_curves(groups_a[index_a], groups_b[index_b], place)
    if not (compared or groups_a or groups_b):
        return None
    return OptimizerDiff(
        curves={pair.name: compare_curves(pair.a, pair.b, until) for pair in compared},
        only_in_a=_unpaired(groups_a, paired=pairs.keys()),
        only_in_b=_unpaired(groups_b, paired=pairs.values()),
        reordered=list(pairs.values()) != sorted(pairs.values()),
    )


def _unpaired(groups: Sequence[Group], paired: Collection[int]) -> dict[str, str]:
    return {
        f"optimizer.groups[{index}]": group.match
        for index, group in enumerate(groups)
        if index not in paired
    }


def _differing_fields(a: Plan, b: Plan) -> dict[str, tuple[Any, Any]]:
    in_a = dict(_leaves(plain.to_plain(a.params), path=""))
    in_b = dict(_leaves(plain.to_plain(b.params), path=""))
    return {
        path: (in_a.get(path), in_b.get(path))
        for path in in_a | in_b
        if in_a.get(path) != in_b.get(path)
    }


def _leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Each value in plain data, with its path. A list of scalars counts as one value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, join(path, key))
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def compare_curves(a: Curve, b: Curve, until: int | None) -> CurveDiff:
    """Compares the values before step `until`, or else to well past the last breakpoint."""
    if until is None:
        until = _HORIZONS_COMPARED * max(sampling.horizon(a, None), sampling.horizon(b, None))
    length = min(until, limits.LAST_STEP)
    sample = sampling.Sample([a, b], length)
    sampled = not sample.is_complete
    values_a = sampling.evaluate(a, sample.steps)
    values_b = sampling.evaluate(b, sample.steps)
    rounding_near_zero = _CANCELLATION * max(_largest_size(values_a), _largest_size(values_b))

    def gaps_between(in_a: Values, in_b: Values) -> Values:
        """0 where the values are the same. A NaN on one side only is the largest of all gaps."""
        with np.errstate(all="ignore"):
            same = np.isclose(in_a, in_b, rtol=TOLERANCE, atol=rounding_near_zero, equal_nan=True)
            return np.where(same, 0, np.nan_to_num(np.abs(in_a - in_b), nan=np.inf))

    def gap_sizes(steps: StepArray) -> Values:
        return gaps_between(sampling.evaluate(a, steps), sampling.evaluate(b, steps))

    def gap_at(step: int) -> Gap:
        in_a = sampling.evaluate(a, [step]).item()
        in_b = sampling.evaluate(b, [step]).item()
        return Gap(step=step, a=in_a, b=in_b)

    gaps = gaps_between(values_a, values_b)
    differing = sample.steps[gaps > 0]
    if len(differing) == 0:
        return CurveDiff(steps=length, first=None, largest=None, sampled=sampled)
    largest = sample.highest(gap_sizes, gaps)
    seen = sampling.distinct(differing, np.array([largest]))
    first = sample.first(lambda steps: gap_sizes(steps) > 0, seen)
    return CurveDiff(steps=length, first=gap_at(first), largest=gap_at(largest), sampled=sampled)


def _largest_size(values: Values) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
