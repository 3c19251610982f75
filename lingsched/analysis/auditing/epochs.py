"""The conventions by which a log gives one row to a whole epoch."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from lingsched import limits
from lingsched.analysis.auditing.fitting import Fit, Rows
from lingsched.logs import Epochs
from lingsched.logs.epochs import seems_to_count_from_one
from lingsched.plan.sampling import StepArray, Values
from lingsched.run import Run
from lingsched.units import Amount

MEAN_TOLERANCE = 1e-5
"""A run averages over its batches, which may be finer than its updates."""

_MAX_STEPS_AVERAGED = 2**18
"""The mean of a longer epoch is taken from this many of its steps, evenly spaced."""

_STEPS_IN_A_ROUGH_MEAN = 61
"""A prime, so that the samples are unlikely to keep time with a cycle."""

_LAST = "its epoch's last rate"
_MEAN = "its epoch's mean rate"


class MeanFit(Fit):
    """A log in which each row holds the mean rate of the epoch that begins at its step."""

    first_batch = 1

    def __init__(self, fit: Fit, starts: StepArray, stops: StepArray) -> None:
        vars(self).update(vars(fit.placed(starts)))
        self.slack = fit.slack + MEAN_TOLERANCE * np.nan_to_num(np.abs(fit.rates), posinf=0)
        self._lengths = np.maximum(stops - starts, 1)

    def only(self, rows: Rows) -> "MeanFit":
        fit = super().only(rows)
        fit._lengths = self._lengths[rows]
        return fit

    def misfit(self, lag: int) -> float:
        # Most curves of a search are so far off that a few steps of each epoch show it.
        if self._lengths.min() > _STEPS_IN_A_ROUGH_MEAN:
            shares = (np.arange(_STEPS_IN_A_ROUGH_MEAN) + 0.5) / _STEPS_IN_A_ROUGH_MEAN
            steps = self.steps[:, None] + np.outer(self._lengths, shares).astype(np.int64)
            values = self.planned(steps.ravel() - lag).reshape(steps.shape)
            with np.errstate(all="ignore"):
                excess = self._excess(values.mean(axis=1))
                # A sample is off from its share of the epoch by about its step to the next.
                if (excess > 2 * np.abs(np.diff(values)).mean(axis=1)).any():
                    return float(excess.sum())
        return super().misfit(lag)

    def expected(self, rows: Rows, lag: int | StepArray) -> Values:
        starts = self.steps[rows] - lag
        lengths = self._lengths[rows]
        counts = np.minimum(lengths, _MAX_STEPS_AVERAGED)
        means = np.empty(len(starts))
        epochs_at_once = _MAX_STEPS_AVERAGED // int(counts.max(initial=1))
        for first in range(0, len(starts), epochs_at_once):
            some = slice(first, first + epochs_at_once)
            count = counts[some]
            offsets = np.cumsum(count) - count
            # Each sample stands in the middle of its share of the epoch, which is mostly one step.
            middles = np.arange(count.sum()) - np.repeat(offsets, count) + 0.5
            into_epoch = (middles * np.repeat(lengths[some] / count, count)).astype(np.int64)
            values = self.planned(np.repeat(starts[some], count) + into_epoch)
            means[some] = np.add.reduceat(values, offsets) / count
        return means


def conventions(fit: Fit, epochs: Epochs) -> Iterator[tuple[Fit, str, int]]:
    """Each way to read the rows, the likeliest first: the fit, in words, and the first epoch."""
    unlikely = []
    for first_epoch in _numberings(epochs):
        starts = first_steps(epochs.numbers - first_epoch, epochs.run)
        stops = first_steps(epochs.numbers - first_epoch + 1, epochs.run)
        numbering = f"epochs are numbered from {first_epoch}, and each row has"
        yield fit.placed(stops - 1), f"{numbering} {_LAST}", first_epoch
        yield fit.placed(starts), f"{numbering} its epoch's first rate", first_epoch
        yield MeanFit(fit, starts, stops), f"{numbering} {_MEAN}", first_epoch
        # Each of these two conventions moves a row on by an epoch. Together they excuse a fault.
        if first_epoch == 1 or not seems_to_count_from_one(epochs.numbers):
            words = f"{numbering} the rate that follows its epoch"
            unlikely.append((fit.placed(stops), words, first_epoch))
    yield from unlikely


def is_within_epoch(convention: str) -> bool:
    """Whether a convention's place in an epoch depends on how many steps that has."""
    return convention.endswith((_LAST, _MEAN))


def _numberings(epochs: Epochs) -> list[int]:
    """The numbers that the run's first epoch may have had."""
    if epochs.numbers[0] == 0:
        return [0]
    total = epochs.run.total_steps
    before_last, last = first_steps(epochs.numbers[-1] + np.array([-1, 0]), epochs.run)
    # Counted from 0, such a log would have skipped its first epoch and added one after the end.
    if total is not None and before_last < total <= last:
        return [1]
    return [1, 0]


def first_steps(epochs: StepArray, run: Run) -> StepArray:
    """The first step of each epoch, where they are counted from 0."""
    if run.params.steps_per_epoch is None and run.batch_changes():
        times = [run.time_at(Amount(Fraction(epoch), "epochs")) for epoch in epochs.tolist()]
        steps = [-(-time // 1) for time in times]
    else:
        # Whole numbers are as exact as fractions, and far quicker.
        length, divisor = run.time_at(Amount(Fraction(1), "epochs")).as_integer_ratio()
        steps = [-(-epoch * length // divisor) for epoch in epochs.tolist()]
    return np.array([min(step, limits.LAST_STEP) for step in steps], np.int64)
