"""Compares two plans: their fields, schedules, optimizers and batches."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lingsched import limits, units
from lingsched.curves import Curve
from lingsched.errors import ConfigError, join
from lingsched.hyperparams import plain
from lingsched.optim.groups import Group
from lingsched.optim.settings import Settings
from lingsched.plan import Plan, as_plan, sampling
from lingsched.plan.groups import LAYER_LABELS, SettingCurve, optimizer_groups, setting_curves
from lingsched.plan.sampling import StepArray, Values
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, DevBasedSchedule
from lingsched.schedule.stateful import replayed

TOLERANCE = 1e-9
"""The relative difference up to which two values count as equal."""

_CANCELLATION_ERROR = 1e-15
"""Where terms cancel to about 0, the rounding error is up to this fraction of the curve's peak."""

_HORIZONS_COMPARED = 10
"""Without a run length, compare well past the last breakpoint, since the tails may diverge late."""

_DEV_FACTORS = (1, 1e-3)
"""The `DevBased` factors to compare under. A floor affects the value only at a small factor."""

_Changes = dict[str, tuple[Any, Any]]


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
    """The comparison of two optimizers' scheduled settings. Groups are paired by their patterns.

    Attributes:
        curves: The comparison of each pair's rate, with its scale, and of any other value that
            follows different schedules in the two. A name has the group's index in the first plan.
        only_in_a: The pattern of each group that only the first plan has, by its path.
        only_in_b: The same for the second plan.
        reordered: Whether the pairs come in another order, so that they may match other weights.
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
        equal: Whether training would be the same under both: the same values of every schedule
            and group, and nothing in `settings` or `data`. Their `fields` may differ even so.
        fields: By path, the two values of each field that differs. None stands for a field that
            is at its default, or that the plan does not have.
        curves: By name, the comparison of each schedule that both have. It covers the steps before
            its `steps`. Its `first` and `largest` difference each have a `step` and the values `a`
            and `b`, or are None if the values are the same. It is `sampled` if not every step was
            compared. Schedules that differ only once a `DevBased` drops have a further entry.
        only_in_a: The names of the schedules that only the first plan has.
        only_in_b: The names of the schedules that only the second plan has.
        optimizer: The comparison of what the schedules alone do not cover, or None, as
            in most plans without groups. Its `curves` compare each group's rate, with its scale,
            and any value that follows different schedules in the two plans. Its `only_in_a` and
            `only_in_b` have the patterns of unpaired groups, by path, and `reordered` says whether
            the others come in another order.
        settings: By path, the two effective values of each fixed setting that differs: one of the
            optimizer or of a group, a field of a `DevBased`, or `run.length` in steps.
        data: By unit, `examples` or `tokens`, the first `step` at which the runs consume different
            amounts, with the batch sizes `a` and `b`. Empty unless both plans have a batch size.
    """

    equal: bool
    fields: dict[str, tuple[Any, Any]]
    curves: dict[str, CurveDiff]
    only_in_a: list[str]
    only_in_b: list[str]
    optimizer: OptimizerDiff | None = None
    settings: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    data: dict[str, Gap] = field(default_factory=dict)


def diff(a: Plan | BaseSchedule, b: Plan | BaseSchedule, until: int | None = None) -> Diff:
    """Compares two plans, field by field and step by step, as `lingsched diff` does.

    Values are equal within 1e-9 relative, however the plans are written. Up to a million steps,
    every step is compared. Beyond that, a sample is, and the comparison is marked as `sampled`.

    >>> from lingsched import Plan, schedule
    >>> def plan(drop_at):
    ...     rate = schedule.PiecewiseConstant.Params().Set(boundaries=[drop_at], values=[1.0, 0.1])
    ...     return Plan.Params().Set(run={"length": 1000}, schedules={"lr": rate}).Instantiate()
    >>> diff(plan(600), plan(800)).curves["lr"].first
    Gap(step=600, a=0.1, b=1.0)
    >>> diff(plan(600), plan(800), until=600).equal
    True

    Args:
        a: An instantiated plan, or a lone schedule, which is taken as a `learning_rate`.
        b: The plan or schedule to compare it with.
        until: Only the updates before this step are compared. By default it is the length of the
            longer run or, if neither has a length, a step far past the last breakpoint.

    Returns:
        The fields that differ, and where the values of each schedule and each group do.

    Raises:
        ConfigError: If a field's value cannot be serialised, such as a Python function.
    """
    a, b = as_plan(a), as_plan(b)
    fields = _differing_fields(a, b)
    lengths = [plan.total_steps for plan in (a, b) if plan.total_steps is not None]
    if until is None:
        until = max(lengths, default=None)
    curves = {}
    settings: _Changes = {}
    for name in a:
        if name in b:
            curves[name] = compare_curves(a[name].Replayed().curve, b[name].Replayed().curve, until)
    for path, (in_a, in_b) in _paired_schedules(a, b).items():
        settings |= _differing_dev_fields(in_a, in_b, path)
        if any(in_a.Trackers()) and any(in_b.Trackers()):
            as_planned, dropped = (_compare_at_factor(in_a, in_b, f, until) for f in _DEV_FACTORS)
            if as_planned.first is None and dropped.first is not None:
                curves[f"{path}, once its DevBased has dropped"] = dropped
    settings |= _differing_settings(a, b)
    if until == 0:
        settings = {}  # No update has used them.
    if len(set(lengths)) == 2 and until is not None and min(lengths) < until:
        settings["run.length"] = (a.total_steps, b.total_steps)
    data = compare_batches(a.run, b.run, until)
    optimizer = _compare_optimizers(a, b, until)

    only_in_a = [name for name in a if name not in b]
    only_in_b = [name for name in b if name not in a]
    unpaired = {*only_in_a, *only_in_b}
    if a.optimizer is not None and b.optimizer is not None:
        # These have been compared with whatever the other optimizer has for the same setting.
        unpaired -= {*a.optimizer.followed, *b.optimizer.followed}
    same_values = all(curve.first is None for curve in curves.values())
    same_optimizer = optimizer is None or optimizer.equal
    return Diff(
        equal=same_values and same_optimizer and not (unpaired or settings or data),
        fields=fields,
        curves=curves,
        only_in_a=only_in_a,
        only_in_b=only_in_b,
        optimizer=optimizer,
        settings=settings,
        data=data,
    )


def _differing_fields(a: Plan, b: Plan) -> _Changes:
    in_a, in_b = (dict(_flatten(plain.to_plain(plan.params), path="")) for plan in (a, b))
    return _differing(in_a, in_b, path="")


def _differing(a: dict[str, Any], b: dict[str, Any], path: str) -> _Changes:
    return {join(path, key): (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}


def _flatten(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Yields the path and value of each leaf of plain data. A list of scalars is one leaf."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, join(path, key))
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for index, item in enumerate(value):
            yield from _flatten(item, f"{path}[{index}]")
    else:
        yield path, value


def compare_batches(a: Run, b: Run, until: int | None) -> dict[str, Gap]:
    """Returns, by unit, the first update before `until` whose batch differs in the two runs."""
    steps = sorted({0, *a.batch_changes(), *b.batch_changes()})
    gaps = {}
    for unit in units.BATCH_UNITS:
        try:
            sizes = [Gap(t, a.batch_size_at(t, unit), b.batch_size_at(t, unit)) for t in steps]
        except ConfigError:
            continue  # One of the runs cannot count in this unit.
        first = next((gap for gap in sizes if gap.a != gap.b), None)
        if first is not None and (until is None or first.step < until):
            gaps[unit] = first
    return gaps


def _paired_schedules(a: Plan, b: Plan) -> dict[str, tuple[BaseSchedule, BaseSchedule]]:
    """Returns, by path, the schedules that have the same name or drive the same setting."""
    pairs = {f"schedules.{name}": (a[name], b[name]) for name in a if name in b}
    for in_a, in_b in _paired_settings(a, b):
        if in_a.schedule and in_b.schedule and in_a.schedule_name != in_b.schedule_name:
            pairs[in_a.path] = (in_a.schedule, in_b.schedule)
    return pairs


def _differing_dev_fields(a: BaseSchedule, b: BaseSchedule, path: str) -> _Changes:
    """Compares the `DevBased` parts of two schedules in order, wherever they are nested."""
    in_a, in_b = (
        [(where, part) for where, part in schedule.Parts() if isinstance(part, DevBasedSchedule)]
        for schedule in (a, b)
    )
    if len(in_a) != len(in_b):
        return {f"{path}, its number of DevBased parts": (len(in_a), len(in_b))}
    changes: _Changes = {}
    for (where, part_a), (_, part_b) in zip(in_a, in_b, strict=True):
        changes |= _differing(_dev_fields(part_a), _dev_fields(part_b), join(path, where))
    return changes


def _dev_fields(schedule: BaseSchedule) -> dict[str, Any]:
    """Returns the fields that decide when a `DevBased` drops. Its log folder is not one."""
    params = schedule.params
    fields = {name: params.Get(name) for name in ("window", "tolerance", "decay", "min_factor")}
    for name in ("jobname", "metric", "minimize"):
        fields[f"metric_history.{name}"] = params.metric_history.Get(name)
    return fields


def _differing_settings(a: Plan, b: Plan) -> _Changes:
    """Compares the fixed settings of the optimizer sections, and of each pair of groups."""
    section_a, section_b = a.optimizer, b.optimizer
    if section_a is None or section_b is None:
        names = [{"name": section.name} if section else {} for section in (section_a, section_b)]
        return _differing(names[0], names[1], "optimizer")
    changes = _differing_values(section_a, section_b) | _differing(
        {"clip_norm": section_a.clip_norm or None, "accumulate": section_a.accumulate},
        {"clip_norm": section_b.clip_norm or None, "accumulate": section_b.accumulate},
        path="",
    )
    settings = {f"optimizer.{key}": values for key, values in changes.items()}
    for index, other in _pair_groups(section_a.groups, section_b.groups).items():
        in_group = _differing_values(section_a.groups[index], section_b.groups[other])
        for key, values in in_group.items():
            if values != changes.get(key):  # An inherited change is listed once.
                settings[f"optimizer.groups[{index}].{key}"] = values
    return settings


def _differing_values(a: Settings, b: Settings) -> _Changes:
    """Compares the values that are fixed in both. Any other is compared as a curve."""
    keys = [key for key in a.values if key in b.values and key not in a.schedules | b.schedules]
    if a.name == b.name:  # A custom optimizer has only the values that its plan writes.
        keys += sorted(a.values.keys() ^ b.values.keys())
    in_a, in_b = (
        {"name": each.name, "exclude": sorted(set(each.exclusion.patterns))}
        | {key: each.schedule_names.get(key, each.values.get(key)) for key in keys}
        for each in (a, b)
    )
    return _differing(in_a, in_b, path="")


def _paired_settings(a: Plan, b: Plan) -> Iterator[tuple[SettingCurve, SettingCurve]]:
    """Yields each schedulable setting that both sections have, or both groups of a pair."""
    pairs = _pair_groups(optimizer_groups(a), optimizer_groups(b))
    settings_b = {(setting.group, setting.key): setting for setting in setting_curves(b)}
    for in_a in setting_curves(a):
        if in_a.group is None or in_a.group in pairs:
            key = (None if in_a.group is None else pairs[in_a.group], in_a.key)
            if key in settings_b:
                yield in_a, settings_b[key]


def _compare_optimizers(a: Plan, b: Plan, until: int | None) -> OptimizerDiff | None:
    groups_a, groups_b = optimizer_groups(a), optimizer_groups(b)
    pairs = _pair_groups(groups_a, groups_b)
    curves = {}
    for in_a, in_b in _paired_settings(a, b):
        if not _needs_comparison(in_a, in_b):
            continue
        names = [in_a.path]
        if in_a.layer_decay is not None or in_b.layer_decay is not None:
            # If the two highest layers agree, so do all the others, however many the model has.
            names = [f"{in_a.path}, {layer}" for layer in LAYER_LABELS]
        for depth, name in enumerate(names):
            curves[name] = compare_curves(in_a.curve(depth), in_b.curve(depth), until)
    if not (curves or groups_a or groups_b):
        return None
    return OptimizerDiff(
        curves=curves,
        only_in_a=_unpaired_patterns(groups_a, paired=pairs.keys()),
        only_in_b=_unpaired_patterns(groups_b, paired=pairs.values()),
        reordered=list(pairs.values()) != sorted(pairs.values()),
    )


def _pair_groups(a: Sequence[Group], b: Sequence[Group]) -> dict[int, int]:
    """Maps the index of each group in `a` to that of a group in `b` with the same pattern, if any.

    If groups were paired by position, inserting one would make all the later ones seem changed.
    """
    pairs: dict[int, int] = {}
    for index_a, in_a in enumerate(a):
        for index_b, in_b in enumerate(b):
            if in_a.selector == in_b.selector and index_b not in pairs.values():
                pairs[index_a] = index_b
                break
    return pairs


def _unpaired_patterns(groups: Sequence[Group], paired: Collection[int]) -> dict[str, str]:
    return {
        f"optimizer.groups[{index}]": group.selector
        for index, group in enumerate(groups)
        if index not in paired
    }


def _needs_comparison(a: SettingCurve, b: SettingCurve) -> bool:
    """Returns whether a setting's values may differ although the schedules, by name, are equal."""
    if a.group is not None and a.key == "learning_rate":
        return True  # The scales may differ.
    if a.schedule_name is not None and a.schedule_name == b.schedule_name:
        return False
    # Two fixed numbers are among the `settings`, except for rates, which always have a schedule.
    return a.schedule is not None or b.schedule is not None


def compare_curves(a: Curve, b: Curve, until: int | None) -> CurveDiff:
    """Compares the values before step `until`, or by default to well past the last breakpoint."""
    if until is None:
        until = _HORIZONS_COMPARED * max(sampling.horizon(a, None), sampling.horizon(b, None))
    length = min(until, limits.LAST_STEP)
    sample = sampling.Sample([a, b], length)
    sampled = not sample.is_complete
    values_a = sampling.evaluate(a, sample.steps)
    values_b = sampling.evaluate(b, sample.steps)
    atol = _CANCELLATION_ERROR * max(sampling.max_abs(values_a), sampling.max_abs(values_b))

    def gaps_between(in_a: Values, in_b: Values) -> Values:
        """Returns 0 where the values are equal, and infinity where only one of them is NaN."""
        with np.errstate(all="ignore"):
            same = np.isclose(in_a, in_b, rtol=TOLERANCE, atol=atol, equal_nan=True)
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
    largest = sample.argmax(gap_sizes, gaps)
    hits = sampling.union(differing, np.array([largest]))
    first = sample.find_first(lambda steps: gap_sizes(steps) > 0, hits)
    return CurveDiff(steps=length, first=gap_at(first), largest=gap_at(largest), sampled=sampled)


class ScheduleDiff(NamedTuple):
    """The result of `compare_schedules`.

    Attributes:
        first_step: The first step at which the schedules may differ, or None if there is none.
        sampled: Whether only a sample of the steps was compared.
    """

    first_step: int | None
    sampled: bool = False


def compare_schedules(a: BaseSchedule, b: BaseSchedule, until: int | None) -> ScheduleDiff:
    """Compares two schedules before step `until`, for any history of their dev metrics."""
    rules_a = [tracker.rule for _, tracker in a.Trackers()]
    rules_b = [tracker.rule for _, tracker in b.Trackers()]
    if rules_a != rules_b:
        return ScheduleDiff(first_step=0)
    factors = _DEV_FACTORS if rules_a else (1,)
    for factor in factors:
        result = _compare_at_factor(a, b, factor, until)
        if result.first is not None:
            return ScheduleDiff(result.first.step, result.sampled)
    return ScheduleDiff(None, result.sampled)


def _compare_at_factor(
    a: BaseSchedule, b: BaseSchedule, factor: float, until: int | None
) -> CurveDiff:
    return compare_curves(with_dev_factor(a, factor).curve, with_dev_factor(b, factor).curve, until)


def with_dev_factor(schedule: BaseSchedule, factor: float) -> BaseSchedule:
    """Returns a view of the schedule in which each `DevBased` has this factor at every step."""
    drops = [[(0, factor)] for _ in schedule.Trackers()]
    return replayed(schedule, drops) if drops else schedule
