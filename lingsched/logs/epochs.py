"""Turns epochs into steps: whole ones, fractions, and steps that restart in each epoch."""

import numpy as np
from numpy.typing import NDArray

from lingsched.errors import UNKNOWN, ConfigError
from lingsched.logs import counters
from lingsched.logs.notes import Notes
from lingsched.logs.table import Floats, Rows, Table
from lingsched.run import Run

_MANY_EPOCHS = 10**6
_TRAINERS_EPOCH_ROUNDING = 0.005  # transformers long wrote two decimals.


def with_epoch_length(table: Table, run: Run, notes: Notes, shown: int | None = None) -> Run:
    """The run if it says how long an epoch is, and otherwise one that has this from the log.

    Raises:
        ConfigError: Neither says.
    """
    try:
        run.step_at("1 epoch")
    except ConfigError:
        length = table.constant("steps_per_epoch") or shown or _length_by_ratio(table)
    else:
        return run
    if length is None:
        raise ConfigError(
            "counts epochs, and neither it nor the run says how long one is. "
            "Give the updates in an epoch with --set run.steps_per_epoch=...",
            answers={"run.steps_per_epoch": UNKNOWN},
        )
    notes.remarks.append(f"an epoch is taken to be {length:,} steps, as the log shows")
    return Run(steps_per_epoch=length)


def _length_by_ratio(table: Table) -> int | None:
    """The steps in an epoch, from any rows that have both a step and a fractional epoch."""
    if not table.epoch_names:
        return None
    column = table.columns[table.epoch_names[0]]
    epochs = column.values()
    if not (np.floor(epochs) < epochs).any():
        return None  # A whole epoch is a label, and does not say how far the run is.
    steps: Floats = np.full(len(epochs), np.nan)
    if table.step_names:
        steps[:] = table.values_at(table.step_names[0][0], column.rows)
    if table.has_ended and table.stated_length and np.isnan(steps[-1]):
        steps[-1] = table.stated_length
    is_known = (steps > 0) & (steps < counters.LARGEST) & (epochs > 1 / counters.LARGEST)
    steps, epochs = steps[is_known], epochs[is_known]
    if not len(steps) or not 1 <= steps[-1] / epochs[-1] < counters.LARGEST:
        return None
    length = round(float(steps[-1] / epochs[-1]))
    fits = np.abs(steps / length - epochs).max() <= _TRAINERS_EPOCH_ROUNDING * 1.001
    return length if fits else None


def _steps_at(epochs: Floats, run: Run) -> Floats:
    """The first step at which each amount of epochs has been consumed."""
    distinct, places = np.unique(epochs, return_inverse=True)
    steps = np.array([run.step_at(f"{epoch:.12f} epochs") for epoch in distinct], np.float64)
    if steps.max() >= counters.LARGEST:
        raise ConfigError(f"has an epoch beyond any run: {distinct[-1]:g}. Fix or remove the row")
    return steps[places]


def seems_to_count_from_one(numbers: Floats | NDArray[np.int64]) -> bool:
    """Whether whole epochs begin at 1, or are such as the 5, 10, 15 of a log of every fifth."""
    spacings = np.diff(numbers)
    is_every_nth = len(spacings) > 0 and (spacings == numbers[0]).all()
    return bool(numbers[0] == 1 or is_every_nth)


def ends(numbers: Floats, run: Run) -> Floats:
    """The likely end of each whole epoch. Keras counts them from 0, and others from 1."""
    steps = _steps_at(numbers if seems_to_count_from_one(numbers) else numbers + 1, run)
    if (np.diff(steps) <= 0).any():
        raise ConfigError("has epochs that are shorter than a step. Check the run's batch size")
    return steps


def of_fractions(table: Table, name: str, rows: Rows, run: Run, notes: Notes) -> Floats:
    """The step that is nearest to each row's amount of epochs."""
    epochs = table.values_at(name, rows)
    length = run.step_at(f"{_MANY_EPOCHS} epochs") / _MANY_EPOCHS
    probes = np.linspace(0, epochs.max(), 9)
    if np.abs(_steps_at(probes, run) - probes * length).max() > 1.01:
        return _steps_at(epochs, run)  # The batch size changes, and an epoch's length with it.
    nearest = np.floor(epochs * length + 0.5)
    digits = table.columns[name].digits()
    if digits is None:
        return nearest
    doubt = 0.5 * 10.0 ** min(int(digits.last.min()), 0) * length
    if doubt <= 0.5 or len(np.unique(np.diff(nearest))) == 1:
        return nearest
    # Runs log at the multiples of some interval, which gives back what the rounding took.
    interval = round((epochs[-1] - epochs[0]) * length / max(len(epochs) - 1, 1))
    if interval > 0:
        first = round(float(nearest[0]) / interval)
        even: Floats = (np.arange(len(epochs), dtype=np.float64) + first) * interval
        if np.abs(even - epochs * length).max() <= doubt * 1.001:
            notes.remarks.append(f"the epochs are rounded, and fit a row every {interval:,} steps")
            return even
    notes.remarks.append(f"the epochs are rounded, so a row's step may be off by {doubt:,.0f}")
    notes.step_error = doubt
    return nearest


def restarting_in(table: Table, rows: Rows, steps: Floats) -> Floats | None:
    """The epoch of each row, if the steps restart in every epoch as mmcv's `iter` does."""
    if not table.epoch_names:
        return None
    epochs = table.values_at(table.epoch_names[0], rows)
    if not ((epochs >= 0) & (epochs < counters.LARGEST) & (np.floor(epochs) == epochs)).all():
        return None
    changes, epoch_changes = np.diff(steps), np.diff(epochs)
    if (epoch_changes > 0).any():
        restarts = (changes[epoch_changes > 0] <= 0).all()
    elif epoch_changes.any():  # The file is sorted the other way.
        restarts = (changes[epoch_changes < 0] >= 0).all()
    else:
        # One epoch alone shows it if its steps start too low to have earlier epochs behind them.
        restarts = np.bool_(len(steps) > 2 and epochs[0] > 1 and steps[0] <= changes.min())
    return epochs if restarts else None


def across_epochs(
    table: Table, rows: Rows, epochs: Floats, steps: Floats, run: Run, notes: Notes
) -> Floats:
    """Each row's step in the run, from its epoch and its step in that epoch."""
    first_step = min(steps.min(), 1)
    # Only a log of every step shows where an epoch ends: another may skip the last ones.
    is_new_epoch = np.diff(epochs) != 0
    lasts = np.unique(steps[:-1][is_new_epoch])
    has_every_step = (np.diff(steps)[~is_new_epoch] == 1).all() and not is_new_epoch.all()
    shown = int(lasts[0] + 1 - first_step) if has_every_step and len(lasts) == 1 else None
    run = with_epoch_length(table, run, notes, shown)

    first_epoch = min(epochs.min(), 1)
    starts = _steps_at(epochs - first_epoch, run)
    lengths = _steps_at(epochs - first_epoch + 1, run) - starts
    # An epoch that is no whole number of steps has one more in some tools than in the run.
    is_beyond = steps > lengths + 1
    if is_beyond.any():
        index = is_beyond.argmax()
        raise ConfigError(
            f"has step {steps[index]:,.0f} of an epoch, but an epoch has {lengths[index]:,.0f}. "
            "Correct that with --set run.steps_per_epoch=N",
            source=table.place(rows[index]),
        )
    notes.remarks.append(
        f"the step restarts in each epoch, and epoch {first_epoch:.0f} is taken as the first"
    )
    return starts + steps
