"""A log's rows on a plan's clock, under each convention that the audit knows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lingsched.analysis.auditing.epochs import MEAN_TOLERANCE
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.plan.sampling import Values
from lingsched.run import Run

Convention = Literal["step", "first", "last", "mean"]
"""Which rate a row holds: that of its step, or the first, last or mean rate of its epoch."""

_EVEN_SAMPLE = 80
_EDGE_SAMPLE = 12
_BENDS_SAMPLED = 12
_SAME_RATE = 4e-6
"""The share by which two rates may differ through float32 alone."""

_MOST_FLICKERS = 20
_MOST_PERIODS_TRIED = 100_000
_CHANGES_EXAMINED = 40
_TICKS_EXAMINED = 200
_LEAST_TICK = 0.8
"""A smaller change, as a share of the slack, may be float32's and not the rounding's."""


@dataclass(frozen=True)
class Rows:
    """Finite rates at a plan's steps.

    Attributes:
        steps: The plan's step for each row. For a mean, it is the middle of the epoch.
        rates: The rate of each row.
        slack: How far a plan may be from each rate.
        widths: For means, the number of steps in each.
        convention: Which rate a row holds.
        numbered_from: The log's number for the first update, or for the first epoch.
        delay: The steps for which the run waits at its first rate. `steps` count from after them.
        is_blurred: Whether the slack allows for a doubt about the steps too.
    """

    steps: Values
    rates: Values
    slack: Values
    widths: Values | None = None
    convention: Convention = "step"
    numbered_from: int = 0
    delay: float = 0
    is_blurred: bool = False

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, which: slice | NDArray[np.int64] | NDArray[np.bool_]) -> "Rows":
        return replace(
            self,
            steps=self.steps[which],
            rates=self.rates[which],
            slack=self.slack[which],
            widths=None if self.widths is None else self.widths[which],
        )

    @cached_property
    def changes(self) -> NDArray[np.int64]:
        """Each row whose rate is not that of the row before."""
        moves = np.abs(np.diff(self.rates))
        is_moved = moves > _SAME_RATE * np.abs(self.rates[1:])
        if np.count_nonzero(moves[~is_moved]) > _MOST_FLICKERS:
            is_moved = moves > 0  # They are the small steps of a long decay.
        return np.flatnonzero(is_moved) + 1

    @cached_property
    def leaps(self) -> NDArray[np.int64]:
        """The changes that are larger than one unit of the log's rounding."""
        return self.changes[self._sizes_of_changes > 1]

    @cached_property
    def ticks(self) -> NDArray[np.int64]:
        """The changes by one unit of the log's rounding, or a sample of them."""
        sizes = self._sizes_of_changes
        ticks = self.changes[(sizes > _LEAST_TICK) & (sizes <= 1)]
        return ticks[:: len(ticks) // _TICKS_EXAMINED + 1]

    @cached_property
    def _sizes_of_changes(self) -> Values:
        """Each as a share of the slack of its two rows."""
        after, before = self.changes, self.changes - 1
        moves = np.abs(self.rates[after] - self.rates[before])
        return np.asarray(moves / (self.slack[after] + self.slack[before]))

    def rises(self) -> NDArray[np.int64]:
        """Each row after the peak whose rate is above that of the row before."""
        changes = self.changes
        return changes[(changes > self.summit[1]) & (self.rates[changes] > self.rates[changes - 1])]

    @cached_property
    def summit(self) -> tuple[int, int]:
        """The first and the last row of the highest rate before the first deep fall."""
        has_fallen = np.append(self.rates < np.maximum.accumulate(self.rates) / 2, True)
        top = int(np.argmax(self.rates[: max(np.argmax(has_fallen), 1)]))
        edges = np.concatenate([[0], self.changes, [len(self)]])
        after = np.searchsorted(edges, top, side="right")
        return int(edges[after - 1]), int(edges[after]) - 1

    def sharpest_bend(self) -> int:
        """The row after the peak that is least in line with its neighbours, or else 0."""
        skipped = self.summit[1] + 2
        bends = np.abs(np.diff(self.rates[skipped:], 2))
        return skipped + int(np.argmax(bends)) + 1 if len(bends) else 0

    def sample(self) -> NDArray[np.int64]:
        """A few rows that show the curve: some of all, and more near its ends, peak and bends."""
        count = len(self)
        if count <= 2 * _EVEN_SAMPLE:
            return np.arange(count)
        first, last = self.summit
        near = np.geomspace(1, count / _EDGE_SAMPLE, _EDGE_SAMPLE).astype(int) - 1
        slopes = np.diff(self.rates) / np.maximum(np.diff(self.steps), 1)
        bends = np.argsort(np.abs(np.diff(slopes)), kind="stable")[-_BENDS_SAMPLED:]
        picked = [
            np.linspace(0, count - 1, _EVEN_SAMPLE).astype(int),
            np.linspace(0, first, _EDGE_SAMPLE).astype(int),
            np.linspace(last, count - 1, _EDGE_SAMPLE).astype(int),
            near,
            count - 1 - near,
            last + near,
            first + np.arange(-2, 3),
            (bends[:, None] + np.arange(3)).ravel(),
        ]
        return np.asarray(np.unique(np.clip(np.concatenate(picked), 0, count - 1)))

    def periods(self) -> NDArray[np.int64]:
        """The longest periods that have a multiple wherever the rate changes, if it ever holds."""
        changes = self.changes
        if not 2 <= len(changes) < len(self) - 2:
            return np.array([], dtype=np.int64)
        changes = changes[np.linspace(0, len(changes) - 1, _CHANGES_EXAMINED).astype(int)]
        before, after = self.steps[changes - 1], self.steps[changes]
        every_change = self.changes
        longest = int(np.min(self.steps[every_change[1:]] - self.steps[every_change[:-1] - 1]))
        # A period that is no longer than the gaps between rows would have a multiple in any.
        shortest = max(int(np.median(after - before)) + 1, longest - _MOST_PERIODS_TRIED)
        periods = np.arange(shortest, longest + 1)
        for low, high in zip(before, after, strict=True):
            periods = periods[high // periods > low // periods]
        return np.asarray(periods[periods >= 0.9 * periods.max(initial=0)])


def readings(log: Log, slack: Values) -> Iterator[Rows]:
    """The rows that a plan must give, under each convention. The likelier ones come first."""
    counts = np.isfinite(log.rates)
    if log.ends_in_mid_line:
        counts[-1] = False
    rates = np.asarray(log.rates, dtype=float)
    if log.epochs is None:
        for base in (0, 1):
            steps = np.maximum(log.steps - base, 0).astype(float)
            yield Rows(steps, rates, slack, numbered_from=base)[counts]
        return
    numbers = log.epochs.numbers
    bases = (1, 0) if numbers[0] > 0 else (0,)
    for base in bases:
        first = _first_steps(numbers - base, log.epochs.run)
        stop = _first_steps(numbers - base + 1, log.epochs.run)
        yield Rows(first, rates, slack, None, "first", base)[counts]
        if np.all(stop - first <= 1):
            continue
        yield Rows(stop - 1, rates, slack, None, "last", base)[counts]
        wider = slack + MEAN_TOLERANCE * np.abs(rates)
        yield Rows((first + stop - 1) / 2, rates, wider, stop - first, "mean", base)[counts]
    # The scheduler may have moved on before the row was written. From 1, this is the same as the
    # first rates of epochs that are numbered from 0.
    if numbers[0] == 0:
        yield Rows(stop, rates, slack, None, "first", 0)[counts]


def an_epoch_late(rows: Rows) -> Rows | None:
    """The rows of a warm-up that spends two epochs at its first rate, on the scheduler's clock.

    DeiT's loop does that: it ends each epoch by setting the rate for the epoch that is just over.
    """
    if rows.convention != "first" or rows.steps[0] != 0 or rows.summit[0] == 0:
        return None
    if rows.changes[0] != 2:
        return None
    delay = float(rows.steps[1])
    return replace(rows[1:], steps=rows.steps[1:] - delay, delay=delay)


def steps_per_epoch(run: Run) -> Fraction | None:
    """The length of every epoch, if the run says it and they are all alike."""
    try:
        return 1 / run.consumed(1, "epochs") if run.is_steady("epochs", 0) else None
    except ConfigError:
        return None


def _first_steps(epochs: NDArray[np.int64], run: Run) -> Values:
    length = steps_per_epoch(run)
    if length is None:
        return np.array([run.step_at(f"{epoch} epochs") for epoch in epochs], float)
    return np.asarray(np.ceil(epochs * float(length.numerator) / length.denominator))
