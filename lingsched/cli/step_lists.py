"""The steps that `--steps` names."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lingsched import limits, units
from lingsched.cli import options
from lingsched.errors import InvalidValueError
from lingsched.hyperparams import checking
from lingsched.plan.sampling import StepArray
from lingsched.run import Run


class _Span(NamedTuple):
    """Evenly spaced times. Each stands for the first whole step that is not before it."""

    first: Fraction
    gap: Fraction
    length: int

    def steps(self) -> StepArray:
        if self.gap.denominator == 1:
            # `np.arange(start, stop, step)` works out its length in floats, and miscounts.
            return math.ceil(self.first) + int(self.gap) * np.arange(self.length, dtype=np.int64)
        # In Python's integers, which are exact at any size, and much faster than its fractions.
        scale = math.lcm(self.first.denominator, self.gap.denominator)
        first = int(self.first * scale)
        gap = int(self.gap * scale)
        rounded_up = ((first + index * gap + scale - 1) // scale for index in range(self.length))
        return np.fromiter(rounded_up, np.int64, self.length)


def parse_steps(text: str, run: Run) -> StepArray:
    """The steps that a list such as `0,10,100:1000:100` names, in its order."""
    spans = [span for item in text.split(",") for span in _parse_item(item, run)]
    count = sum(span.length for span in spans)
    if count > limits.STEPS_ASKED:
        raise InvalidValueError(
            f"at most {limits.STEPS_ASKED:,} steps", count, "Use a larger stride"
        )
    return np.concatenate([span.steps() for span in spans])


def _parse_item(item: str, run: Run) -> list[_Span]:
    parts = item.split(":")
    match [options.whole_step(part, run) for part in parts]:
        case [step]:
            return [_every_step(step, step + 1)]
        case [start, stop] if stop > start:
            return [_every_step(start, stop)]
        case [start, stop, stride] if stop > start and stride > 0:
            return list(_strided(run.time_at(_amount(parts[0])), stop, _amount(parts[2]), run))
    raise InvalidValueError("START:STOP[:STRIDE], with STOP above START and STRIDE above 0", item)


def _amount(text: str) -> units.Amount:
    return units.parse(checking.conform(text, units.Steps))


def _every_step(start: int, stop: int) -> _Span:
    return _Span(Fraction(start), Fraction(1), stop - start)


def _strided(start: Fraction, stop: int, stride: units.Amount, run: Run) -> Iterator[_Span]:
    """The steps before `stop` at which each further stride has been consumed, each step once.

    A stride is counted in its own unit. Rounded to steps first, `1 epoch` would drift.
    """
    origin = run.consumed(start, stride.unit)

    def time_after(strides: int) -> Fraction:
        return run.time_at(units.Amount(origin + strides * stride.size, stride.unit))

    # The times are evenly spaced for as long as the batch size holds.
    last_step = stop - 1
    ends = [step for step in run.batch_changes() if start < step < last_step] + [last_step]
    taken = 0
    for end in ends:
        reached = (run.consumed(end, stride.unit) - origin) // stride.size + 1
        if reached <= taken:
            continue
        first = time_after(taken)
        last = time_after(reached - 1)
        count = reached - taken
        if last - first <= count - 1:  # No stride is longer than a step.
            yield _every_step(math.ceil(first), math.ceil(last) + 1)
        else:
            yield _Span(first, (last - first) / (count - 1), count)
        taken = reached
