"""The rates that a run logged, with all that an audit must know of how they were written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from lingsched.run import Run


@dataclass(frozen=True)
class Epochs:
    """The numbers of the rows of a log that has one row for a whole epoch.

    Such a log does not say whether it counts from 0 or from 1, nor whether a row has its epoch's
    first, last or mean rate.

    Attributes:
        numbers: The epoch of each row, as it is written.
        run: The facts that say how long an epoch is.
        is_rate_held: Whether the tool usually sets one rate for each epoch, and never logs a mean.
        is_nominal: Whether nobody knows how long an epoch is, and `run` has a stand-in for that.
    """

    numbers: NDArray[np.int64]
    run: Run
    is_rate_held: bool = False
    is_nominal: bool = False


@dataclass(frozen=True)
class Log:
    """The values that a run logged for one schedule. `read_log` makes one from a file.

    Only the first two attributes are needed to make one by hand.

    Attributes:
        steps: The step of each row, as a NumPy array. They increase, and none occurs twice. If the
            log has `epochs`, each row stands at the likely end of its epoch.
        rates: The value of each row, as a NumPy array of the same length. It may hold NaN.
        rounding: How far the writing of each value can have moved it: 5e-7 for `0.000025` in a
            column of six decimals. If it is None, `audit` goes by the values' own digits.
        epochs: What the rows are numbered by, if that is whole epochs.
        column: The log's own name for the values.
        left_out: The number of rows with a value that do not count, by the reason, such as
            `abandoned when the step went back from 590 to 0`.
        remarks: What else was noticed or assumed while it was read.
        rollbacks: The steps that the log went back to, in the order in which it did.
        ends_in_mid_line: Whether the last row's value may be cut off, as in a log that is growing.
        stated_length: The run's number of updates, if the log says.
        has_ended: Whether the log says that the run is over.
        possible_rounding: If the values may be round or may be rounded, what `rounding` is in the
            second case. `audit` reports no departure within this.
        equal_columns: The columns of other groups of parameters that have these same rates.
        doubts: Why the log can neither confirm nor refute a plan, as when its rates are smoothed.
            Each is a sentence that also says what would settle it.
        stated_batch_size: The examples in the run's last update, if the log says.
        skipped_updates: The number of updates that the run skipped, if the log counts them. They
            have been taken out of `steps`.
        schedule: The plan's schedule that the column is named after, if it is not the one that
            was asked for.
        is_record: Whether it is from `lingsched record`, which has every group's exact values.
        is_start_unknown: Whether the steps count from the start of a process, which may have
            resumed a run.
    """

    steps: NDArray[np.int64]
    rates: NDArray[np.float64]
    rounding: NDArray[np.float64] | None = None
    epochs: Epochs | None = None
    column: str = ""
    left_out: Mapping[str, int] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    rollbacks: tuple[int, ...] = ()
    ends_in_mid_line: bool = False
    stated_length: int | None = None
    has_ended: bool = False
    possible_rounding: NDArray[np.float64] | None = None
    equal_columns: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    stated_batch_size: int | None = None
    skipped_updates: int | None = None
    schedule: str | None = None
    is_record: bool = False
    is_start_unknown: bool = False


def describe_step(log: Log, step: int, first_epoch: int | None) -> str:
    """Returns `step 1,200` or, if an epoch's length is unknown, its epoch from `first_epoch`."""
    if log.epochs is None or not log.epochs.is_nominal or first_epoch is None:
        return f"step {step:,}"
    return f"epoch {first_epoch + step // log.epochs.run.step_at('1 epoch'):,}"


def describe_steps(log: Log, count: int) -> str:
    """Returns `1,200 steps` or, if an epoch's length is unknown, that amount in epochs."""
    if log.epochs is None or not log.epochs.is_nominal:
        return f"{count:,} step{'s' * (count != 1)}"
    epochs = count / log.epochs.run.step_at("1 epoch")
    return f"{epochs:,g} epoch{'s' * (epochs != 1)}"


def with_step_error(log: Log, steps: float) -> Log:
    """Returns the log with its rounding widened by what the rate changes in so many steps."""
    with np.errstate(invalid="ignore", over="ignore"):
        slopes = np.nan_to_num(np.abs(np.diff(log.rates)) / np.diff(log.steps), posinf=0)
    error = steps * np.maximum(np.append(slopes, 0), np.append(0, slopes))
    possible = None if log.possible_rounding is None else log.possible_rounding + error
    rounding = error if log.rounding is None else log.rounding + error
    return replace(log, rounding=rounding, possible_rounding=possible)


def select_rows(log: Log, rows: slice | NDArray[np.bool_]) -> Log:
    """Returns the log with only some of its rows."""
    return replace(
        log,
        steps=log.steps[rows],
        rates=log.rates[rows],
        rounding=None if log.rounding is None else log.rounding[rows],
        possible_rounding=None if log.possible_rounding is None else log.possible_rounding[rows],
        epochs=log.epochs and replace(log.epochs, numbers=log.epochs.numbers[rows]),
    )
