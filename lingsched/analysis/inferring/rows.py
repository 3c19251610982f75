"""Maps the rows of a log to plan steps, under each logging convention that the audit supports."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lingsched.analysis.auditing.epochs import MEAN_TOLERANCE, first_steps
from lingsched.errors import ConfigError
from lingsched.logs import Log
from lingsched.plan.sampling import Values
from lingsched.run import Run

Convention = Literal["step", "first", "last", "mean"]
"""Which rate a row records: its step's, or the first, last or mean rate of its epoch."""

_UNIFORM_SAMPLE_SIZE = 80
_EDGE_SAMPLE_SIZE = 12
_BEND_SAMPLE_SIZE = 12
_FLOAT32_RTOL = 4e-6
"""The relative difference that float32 rounding alone can cause between two rates."""

_MAX_NOISE_CHANGES = 20
_MAX_PERIOD_CANDIDATES = 100_000
_CHANGE_SAMPLE_SIZE = 40
_MAX_UNIT_CHANGES = 200
_MIN_UNIT_CHANGE = 0.8
"""As a fraction of the tolerance. A smaller change may be float32 noise, not the log's rounding."""


@dataclass(frozen=True)
class Rows:
    """The finite rates of a log, at plan steps.

    Attributes:
        steps: The plan step of each row. For a mean, it is the middle of the epoch.
        rates: The rate of each row.
        tolerance: The max absolute error allowed in each row.
        widths: For means, the number of steps that each row averages.
        convention: Which rate a row records.
        numbered_from: The log's number for the first update, or for the first epoch.
        delay: How many steps the run waits at its first rate. `steps` exclude them.
        has_uncertain_steps: Whether the tolerance was widened to cover an unknown lag.
    """

    steps: Values
    rates: Values
    tolerance: Values
    widths: Values | None = None
    convention: Convention = "step"
    numbered_from: int = 0
    delay: float = 0
    has_uncertain_steps: bool = False

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, which: slice | NDArray[np.int64] | NDArray[np.bool_]) -> "Rows":
        return replace(
            self,
            steps=self.steps[which],
            rates=self.rates[which],
            tolerance=self.tolerance[which],
            widths=None if self.widths is None else self.widths[which],
        )

    @cached_property
    def changes(self) -> NDArray[np.int64]:
        """The indices of the rows whose rate differs from the previous row's."""
        differences = np.abs(np.diff(self.rates))
        is_changed = differences > _FLOAT32_RTOL * np.abs(self.rates[1:])
        if np.count_nonzero(differences[~is_changed]) > _MAX_NOISE_CHANGES:
            is_changed = differences > 0  # Too many for noise: this is a slow decay.
        return np.flatnonzero(is_changed) + 1

    @cached_property
    def large_changes(self) -> NDArray[np.int64]:
        """The changes that are larger than one unit of the log's rounding."""
        return self.changes[self._change_sizes > 1]

    @cached_property
    def unit_changes(self) -> NDArray[np.int64]:
        """The changes by one unit of the log's rounding, or a sample of them."""
        sizes = self._change_sizes
        unit_changes = self.changes[(sizes > _MIN_UNIT_CHANGE) & (sizes <= 1)]
        return unit_changes[:: len(unit_changes) // _MAX_UNIT_CHANGES + 1]

    @cached_property
    def _change_sizes(self) -> Values:
        """The size of each change, divided by the summed tolerance of its two rows."""
        after, before = self.changes, self.changes - 1
        differences = np.abs(self.rates[after] - self.rates[before])
        return np.asarray(differences / (self.tolerance[after] + self.tolerance[before]))

    def rises(self) -> NDArray[np.int64]:
        """The indices of the rows after the peak whose rate exceeds the previous row's."""
        changes = self.changes
        return changes[
            (changes > self.peak_range[1]) & (self.rates[changes] > self.rates[changes - 1])
        ]

    @cached_property
    def peak_range(self) -> tuple[int, int]:
        """The first and last index of the max rate, before the rate first falls by half."""
        has_fallen = np.append(self.rates < np.maximum.accumulate(self.rates) / 2, True)
        top = int(np.argmax(self.rates[: max(np.argmax(has_fallen), 1)]))
        edges = np.concatenate([[0], self.changes, [len(self)]])
        after = np.searchsorted(edges, top, side="right")
        return int(edges[after - 1]), int(edges[after]) - 1

    def sharpest_bend(self) -> int:
        """The index after the peak with the largest second difference, or 0 if there is none."""
        skipped = self.peak_range[1] + 2
        bends = np.abs(np.diff(self.rates[skipped:], 2))
        return skipped + int(np.argmax(bends)) + 1 if len(bends) else 0

    def sample(self) -> NDArray[np.int64]:
        """Indices of a uniform sample, plus extra rows near the ends, the peak and the bends."""
        count = len(self)
        if count <= 2 * _UNIFORM_SAMPLE_SIZE:
            return np.arange(count)
        first, last = self.peak_range
        near = np.geomspace(1, count / _EDGE_SAMPLE_SIZE, _EDGE_SAMPLE_SIZE).astype(int) - 1
        slopes = np.diff(self.rates) / np.maximum(np.diff(self.steps), 1)
        bends = np.argsort(np.abs(np.diff(slopes)), kind="stable")[-_BEND_SAMPLE_SIZE:]
        indices = [
            np.linspace(0, count - 1, _UNIFORM_SAMPLE_SIZE).astype(int),
            np.linspace(0, first, _EDGE_SAMPLE_SIZE).astype(int),
            np.linspace(last, count - 1, _EDGE_SAMPLE_SIZE).astype(int),
            near,
            count - 1 - near,
            last + near,
            first + np.arange(-2, 3),
            (bends[:, None] + np.arange(3)).ravel(),
        ]
        return np.asarray(np.unique(np.clip(np.concatenate(indices), 0, count - 1)))

    def periods(self) -> NDArray[np.int64]:
        """The longest hold periods with a multiple at every change. Empty if no rate is held."""
        changes = self.changes
        if not 2 <= len(changes) < len(self) - 2:
            return np.array([], dtype=np.int64)
        changes = changes[np.linspace(0, len(changes) - 1, _CHANGE_SAMPLE_SIZE).astype(int)]
        before, after = self.steps[changes - 1], self.steps[changes]
        every_change = self.changes
        longest = int(np.min(self.steps[every_change[1:]] - self.steps[every_change[:-1] - 1]))
        # A period no longer than the row spacing has a multiple in every gap, so it always fits.
        shortest = max(int(np.median(after - before)) + 1, longest - _MAX_PERIOD_CANDIDATES)
        periods = np.arange(shortest, longest + 1)
        for low, high in zip(before, after, strict=True):
            periods = periods[high // periods > low // periods]
        return np.asarray(periods[periods >= 0.9 * periods.max(initial=0)])


def readings(log: Log, tolerance: Values) -> Iterator[Rows]:
    """Yields the rows that a plan must match under each convention, the likeliest first."""
    is_usable = np.isfinite(log.rates)
    if log.ends_in_mid_line:
        is_usable[-1] = False
    rates = np.asarray(log.rates, dtype=float)
    if log.epochs is None:
        for base in (0, 1):
            steps = np.maximum(log.steps - base, 0).astype(float)
            yield Rows(steps, rates, tolerance, numbered_from=base)[is_usable]
        return
    numbers = log.epochs.numbers
    bases = (1, 0) if numbers[0] > 0 else (0,)
    for base in bases:
        first = first_steps(numbers - base, log.epochs.run).astype(float)
        stop = first_steps(numbers - base + 1, log.epochs.run).astype(float)
        yield Rows(first, rates, tolerance, None, "first", base)[is_usable]
        if log.epochs.is_rate_held or np.all(stop - first <= 1):
            continue
        yield Rows(stop - 1, rates, tolerance, None, "last", base)[is_usable]
        wider = tolerance + MEAN_TOLERANCE * np.abs(rates)
        yield Rows((first + stop - 1) / 2, rates, wider, stop - first, "mean", base)[is_usable]
    # The scheduler may have stepped before the row was written. If epochs are numbered from 1,
    # this case equals the first rates of epochs numbered from 0, which is yielded above.
    if numbers[0] == 0:
        yield Rows(stop, rates, tolerance, None, "first", 0)[is_usable]


def delayed_by_one_epoch(rows: Rows) -> Rows | None:
    """The rows at the scheduler's steps, if the warm-up repeats its first epoch. Otherwise None.

    DeiT's loop does that: it ends each epoch by setting the rate for the epoch that just finished.
    """
    if rows.convention != "first" or rows.steps[0] != 0 or rows.peak_range[0] == 0:
        return None
    if rows.changes[0] != 2:
        return None
    delay = float(rows.steps[1])
    return replace(rows[1:], steps=rows.steps[1:] - delay, delay=delay)


def steps_per_epoch(run: Run) -> Fraction | None:
    """The number of steps in an epoch, or None if it is unknown or varies."""
    try:
        return 1 / run.consumed(1, "epochs") if run.is_steady("epochs", 0) else None
    except ConfigError:
        return None
