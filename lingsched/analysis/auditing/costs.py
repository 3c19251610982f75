"""How unlikely an explanation is, as the number of digits that it takes to write down.

People choose round numbers, while a fit that tells the wrong story needs odd ones, and more of
them. So among explanations that reproduce the same rows, the cheapest is the likeliest.
"""

import math
from collections.abc import Collection

import numpy as np

from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.segments import Behaviour, Segment
from lingsched.plan.round_numbers import count_digits
from lingsched.plan.sampling import Values

_FAULT = 4
"""The cost of a mistake, without its number."""

_SETTING = 3
_WRONG_CONFIG = 1.5
"""So one setting costs a little more than a fault, and several cost less: they are one mistake."""

ROUND_SETTING = _WRONG_CONFIG + _SETTING + 3
"""A setting that costs more has over three digits, and may only be imitating other settings."""

ANY_PLAN = 27
"""No plan costs more, however many numbers it has. That is about the cost of three odd faults."""

CLOSE_CALL = 2
"""An explanation that costs at most this much more than the cheapest is worth a remark."""

_STEPS_TRIED_BETWEEN_ROWS = 1001


def is_shown(cost: float, evidence: Values) -> bool:
    """Whether rows that miss the plan by these digits outweigh the numbers of a new fault."""
    return bool(evidence.sum() > cost - _FAULT)


def against_another_plan(cost: float, kinds: list[str]) -> float:
    """Returns the cost of faults of these kinds, for a comparison with a wholly other config.

    A field says that the config was wrong anyway, which makes any fault beside it less likely.
    """
    return cost + _FAULT * (len(kinds) - kinds.count("field")) if "field" in kinds else cost


def of_settings(values: Collection[object]) -> float:
    """Returns the cost of settings that have these values in place of the plan's."""
    return _WRONG_CONFIG + sum(_SETTING + _digits(each) for each in values) if values else 0


def _digits(value: object) -> int:
    if isinstance(value, list):
        return sum(1 + _digits(each) for each in value)
    return count_digits(value) if isinstance(value, int | float) else 0


def of_segment(fit: Fit, before: Segment, segment: Segment) -> float:
    """Returns the cost of the faults that begin or end with a segment, and of where they do."""
    old, new = before.behaviour, segment.behaviour
    digits = []
    if new.factor != old.factor:
        digits.append(_ratio_digits(new.factor, new.factor / old.factor))
    if new.pace != old.pace:
        digits.append(_ratio_digits((new.pace and new.pace.speed) or 1))
    if new.lag != old.lag:
        digits.append(count_digits(new.lag - old.lag))
    if new.stuck_at is not None:
        digits.append(0 if _has_stayed(fit, old, segment.start) else count_digits(new.stuck_at))
    elif old.stuck_at is not None:
        digits.append(0)
    was, now = ({c.setting.path: c.value for c in each.changes} for each in (old, new))
    changed = [now.get(path) for path in was | now if was.get(path) != now.get(path)]
    onsets = len(digits) + bool(changed)
    if new.is_restart and new.lag != old.lag:
        onsets -= 1  # Its lag is its step.
    where = onsets * _onset_digits(fit, before.start, segment.start, new)
    return _FAULT * len(digits) + sum(digits) + of_settings(changed) + where


def _ratio_digits(*ratios: float) -> int:
    """A third is as round as 3."""
    return min(count_digits(each) for ratio in ratios for each in (ratio, 1 / ratio))


def _has_stayed(fit: Fit, before: Behaviour, row: int) -> bool:
    """Whether a row's rate is one that the run had reached since the row before."""
    steps = np.linspace(fit.steps[max(row - 1, 0)], fit.steps[row], _STEPS_TRIED_BETWEEN_ROWS)
    rates = before.applied_to(fit).planned(steps.round() - before.lag)
    return bool(fit.agrees(row, rates).any())


def _onset_digits(fit: Fit, earliest: int, start: int, behaviour: Behaviour) -> float:
    """The digits that place a change in the log. It needs few if it can hide, as in a plateau."""
    departing = behaviour.applied_to(fit).departing(behaviour.lag, slice(earliest, start))
    if not departing.any():
        return 0
    return math.log10(fit.row_count / (1 + int(np.argmax(departing[::-1]))))
