"""Which group of one plan corresponds to which of another, and which of their values to compare."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lingsched.curves import Curve
from lingsched.optim.groups import Group
from lingsched.optim.settings import SCHEDULED, Settings
from lingsched.plan.groups import curve_of, one_layer_down


class CurvePair(NamedTuple):
    """What the same weights follow in two plans."""

    name: str
    a: Curve
    b: Curve


def pair_up(a: Sequence[Group], b: Sequence[Group]) -> dict[int, int]:
    """For each group of `a` in turn, by index, that of `b` with the same pattern, if there is one.

    Going by position instead, one inserted group would make all that follow it seem changed.
    """
    pairs: dict[int, int] = {}
    for index_a, in_a in enumerate(a):
        for index_b, in_b in enumerate(b):
            if in_a.match == in_b.match and index_b not in pairs.values():
                pairs[index_a] = index_b
                break
    return pairs


def section_curves(a: Settings, b: Settings) -> Iterator[CurvePair]:
    """The values of two sections that a comparison of schedules by their names does not cover."""
    for key in SCHEDULED:
        # A schedule that has the value's own name is compared, or reported as only in one plan.
        is_covered = all(_follows_own_name(section, key) for section in (a, b))
        if not is_covered and _follow_different_curves(a, b, key):
            yield CurvePair(f"optimizer.{key}", curve_of(a, key), curve_of(b, key))


def group_curves(a: Group, b: Group, place: str) -> Iterator[CurvePair]:
    """The rates of two groups, and any other value for which they follow different schedules."""
    name = f"{place}.learning_rate"
    rate_a = curve_of(a, "learning_rate", a.lr_scale)
    rate_b = curve_of(b, "learning_rate", b.lr_scale)
    if a.layer_decay is None and b.layer_decay is None:
        yield CurvePair(name, rate_a, rate_b)
    else:
        # If the two highest layers agree, so do all, however many the model has.
        yield CurvePair(f"{name}, highest layer", rate_a, rate_b)
        yield CurvePair(f"{name}, one layer down", one_layer_down(a), one_layer_down(b))
    for key in SCHEDULED:
        if key != "learning_rate" and _follow_different_curves(a, b, key):
            yield CurvePair(f"{place}.{key}", curve_of(a, key), curve_of(b, key))


def _follows_own_name(section: Settings, key: str) -> bool:
    """Whether the value, if it is a schedule at all, is the plan's schedule of the same name."""
    return key not in section.schedules or section.schedule_names.get(key) == key


def _follow_different_curves(a: Settings, b: Settings, key: str) -> bool:
    """Whether both have the value, and it is neither fixed in both nor from one named schedule."""
    if key not in a.values or key not in b.values:
        return False
    if key in a.schedule_names and a.schedule_names[key] == b.schedule_names.get(key):
        return False
    # A rate is among the `schedules` even if it is fixed, so two fixed rates are compared.
    return key in a.schedules or key in b.schedules
