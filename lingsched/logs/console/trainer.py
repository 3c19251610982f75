"""Works out the steps of the dicts that transformers' `Trainer` prints, which name none.

A dict has only a rounded epoch. The progress bar is drawn a few times a second, so the one before
a dict lags. But tqdm wipes the bar to print, and then draws it afresh: the one after is exact,
unless a buffer has held the dict back. No step is taken on trust. The Trainer logs at the
multiples of one interval, and steps are in proportion to epochs, so both are checked.
"""

import math
from typing import NamedTuple

import numpy as np

from lingsched.errors import ConfigError
from lingsched.logs.console import parsing
from lingsched.logs.console.scanning import Lines, whole
from lingsched.logs.table import Floats, Mask, Rows


class _Bar(NamedTuple):
    done: int
    total: int


def dicts(lines: Lines, name: str) -> Mask:
    """Which lines are dicts of a Trainer that have this key."""
    epochs = lines.numbers("epoch")
    is_dict = lines.where(lambda x: x.role == "trainer" and name in x.names and not x.counters)
    is_dict &= (epochs == 0) | ((epochs > 1e-12) & (epochs < 1e9))
    return is_dict


def is_same_step(lines: Lines, found: Rows, rows: Rows, steps: Floats) -> Mask:
    """Whether each dict has the epoch of its row, in digits that tell steps apart."""
    epochs, rounding = lines.numbers("epoch"), _rounding(lines, rows)
    is_same: Mask = (epochs[found] == epochs[rows]) & (
        2 * rounding * steps < epochs[rows] - rounding
    )
    return is_same


def _rounding(lines: Lines, rows: Rows) -> Floats:
    """The Trainer rounds an epoch to two decimals, or to four digits, and drops trailing zeros."""
    column = lines.table.columns["epoch"]
    indexes, digits = np.searchsorted(column.rows, rows), column.digits()
    assert digits is not None
    epochs = column.values()[indexes]
    coarsest = np.where(epochs < 100, 0.005, epochs * 5e-4)
    return np.minimum(0.5 * 10.0 ** np.minimum(digits.last[indexes], 0), coarsest) + 1e-12 * epochs


class Output:
    """A Trainer's dicts, and all else in its output that affects their steps.

    Attributes:
        rows: The lines that hold a dict with a rate.
        summary: The line with which the last run ended, if one did.
        length: The length of the run, if the bars agree on it.
    """

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        rows = np.flatnonzero(dicts(lines, "learning_rate"))
        cells = np.nan_to_num([lines.numbers(x)[rows] for x in ("epoch", "learning_rate", "loss")])
        self.rows = rows[
            np.append(True, (cells[:, 1:] != cells[:, :-1]).any(axis=0))
        ]  # Each rank may print it.
        self._epochs, self._rounding = (
            lines.numbers("epoch")[self.rows],
            _rounding(lines, self.rows),
        )
        is_summary, is_evaluation = dicts(lines, "train_runtime"), dicts(lines, "eval_runtime")
        self.summary = np.flatnonzero(is_summary)[-1:]
        self._has_evaluated = is_evaluation.any()
        stated = whole(lines.numbers("logging_steps"))
        self._stated_interval = int(np.append(0, stated[stated > 0])[-1])

        self._done, self._total = lines.counter(parsing.BAR)
        is_bar = ~np.isnan(self._done)
        # The bar after a dict counts only if no other dict comes first.
        events = np.union1d(self.rows, np.flatnonzero(is_bar | is_summary | is_evaluation))
        self._next = events.take(np.searchsorted(events, self.rows) + 1, mode="clip")
        draws = np.flatnonzero(is_bar | lines.where(lambda layout: layout.role == "wipe"))
        self._redrawn = draws[1:][is_bar[draws[1:]] & ~is_bar[draws[:-1]]]

        self._has_ended = bool((self.summary > self.rows[-1]).any())
        self._bar = self._last_bar()
        totals = np.unique(self._total[self._next[is_bar[self._next]]])
        self.length = int(totals[0]) if len(totals) == 1 else None
        if self._has_ended and self._bar:
            self.length = self._bar.total

    def _last_bar(self) -> _Bar | None:
        """The last state of the run's own bar, among those for loading and for evaluating."""
        if len(self._redrawn):
            last = np.flatnonzero(self._total == self._total[self._redrawn[0]])[-1]
            return _Bar(int(self._done[last]), int(self._total[last]))
        # A capture may keep only each bar's last state.
        is_unlabelled = self._lines.where(lambda layout: layout.role == "unlabelled bar")
        is_unlabelled &= ~np.isnan(self._done)
        states = dict(zip(self._total[is_unlabelled], self._done[is_unlabelled], strict=True))
        bars = [_Bar(int(done), int(total)) for total, done in sorted(states.items())]
        if not self._has_ended:
            return next((bar for bar in reversed(bars) if bar.done < bar.total), None)
        # The summary's speed tells which is the run's.
        runtime = float(self._lines.numbers("train_runtime")[self.summary[0]])
        length = runtime * float(self._lines.numbers("train_steps_per_second")[self.summary[0]])
        doubt = 0.0005 * runtime + 0.001 * length  # Three decimals, or four digits.
        fitting = [bar for bar in bars if abs(bar.total - length) <= doubt]
        return fitting[0] if len(fitting) == 1 and fitting[0].done == fitting[0].total else None

    def steps(self) -> tuple[Floats, str]:
        """The step of each of `rows`, and what it was taken from.

        Raises:
            ConfigError: They are uncertain, or the bar contradicts the interval that is stated.
        """
        if (steps := self._from_bars()) is not None:
            return steps, "the progress bar after each"
        multiples = self._multiples()
        if multiples is not None and (found := self._from_interval(multiples)):
            return found
        # An interval helps only if the epochs show that no row is missing.
        state = (
            "" if multiples is None else "add a line `logging_steps=N` with the run's own setting, "
        )
        raise ConfigError(
            "is a Trainer's output, whose rows have no step, and its progress bar and epochs "
            f"leave the steps uncertain. Give the trainer_state.json of a checkpoint, {state}or "
            "capture the output with `python -u ... > train.log 2>&1`"
        )

    def _from_bars(self) -> Floats | None:
        steps = self._done[self._next]
        missing = np.flatnonzero(np.isnan(steps))
        gaps, counts = np.unique(np.diff(steps)[np.diff(steps) > 0], return_counts=True)
        interval = gaps[counts.argmax()] if len(gaps) else steps[0]
        # With so few rows the checks below show little, so the bar must be a fresh one.
        if len(steps) < 3 and self._next[0] not in self._redrawn:
            return None
        if not interval > 0 or 0 in missing or 2 * len(missing) > len(steps):
            return None
        for index in missing:
            steps[index] = (steps[index - 1] // interval + 1) * interval
        # `logging_first_step` adds step 1, and some releases log the last one.
        is_logged = (steps % interval == 0) | (steps == 1) | (steps == self._total[self._next])
        is_sound = is_logged.all() and np.diff(steps).all() and self._epochs_per(steps, slack=1)
        return steps if is_sound else None

    def _multiples(self) -> Floats | None:
        """Which multiples of the interval the dicts are, if their epochs settle that."""
        first, last, count = self._epochs[0], self._epochs[-1], len(self.rows)
        if last <= first:
            return None
        multiples: Floats = max(1, round(first * (count - 1) / (last - first))) + np.arange(
            1.0 * count
        )
        may_be_lower = multiples[0] > 1 and self._epochs_per(multiples - 1)
        is_certain = not may_be_lower and not self._epochs_per(multiples + 1)
        return multiples if is_certain and self._epochs_per(multiples) else None

    def _from_interval(self, multiples: Floats) -> tuple[Floats, str] | None:
        bar, stated, last = self._bar, self._stated_interval, int(multiples[-1])
        interval, doubt, end = self._interval_of_wipes(), "", math.inf
        if bar and self._has_ended:
            # The last dict is the last before the end. Some releases log the last step too.
            is_at_end = self._lines.numbers("epoch")[self.summary[0]] == self._epochs[-1]
            longest = (bar.done - 1) // (last - 1) if is_at_end else bar.done // last
            permitted = range(bar.done // (last + 1) + 1, longest + 1)
            if stated and stated not in permitted:
                raise self._contradiction(bar, last)
            interval = self._interval_of_ended_run(bar, permitted, multiples) or interval
            end = bar.done
        elif bar and stated and not interval:
            is_ahead = bar.done > stated * (last + 1)
            # A buffer may hold dicts back, but not once the process has ended.
            if stated * (last - 1) >= bar.total or (is_ahead and "crash" in self._lines.examples):
                raise self._contradiction(bar, last)
            if is_ahead:
                doubt = (
                    f". The bar is at {bar.done:,}, so rows are held back or that interval is wrong"
                )
        if not interval and not stated:
            return None
        origin = "the interval between them" if interval else f"`logging_steps={stated}`{doubt}"
        return np.minimum((interval or stated) * multiples, end), f"their epochs and {origin}"

    def _interval_of_ended_run(self, bar: _Bar, permitted: range, multiples: Floats) -> int | None:
        """The last bar and the summary also give the steps in an epoch."""
        epoch = self._lines.numbers("epoch")[self.summary[0]]
        [rounding] = _rounding(self._lines, self.summary)
        bounds = self._epochs_per(multiples)
        if epoch <= rounding or bounds is None:
            return None
        shortest = max(math.ceil(bounds[0] * bar.done / (epoch + rounding)), permitted.start)
        longest = min(math.floor(bounds[1] * bar.done / (epoch - rounding)), permitted.stop - 1)
        return shortest if shortest == longest else None

    def _interval_of_wipes(self) -> int | None:
        """The bar is wiped for each dict on time, also when the dict itself is held back."""
        done, total = self._done[self._redrawn], self._total[self._redrawn]
        steps = np.unique(done[(done > 0) & (done < total)])
        if self._has_evaluated or len(steps) < max(2, len(self.rows) - 1):
            return None
        gaps = np.unique(np.diff(steps))
        return int(gaps[0]) if len(gaps) == 1 and steps[0] % gaps[0] == 0 else None

    def _contradiction(self, bar: _Bar, multiple: int) -> ConfigError:
        return ConfigError(
            f"states `logging_steps={self._stated_interval}`, which puts its last row at step "
            f"{self._stated_interval * multiple:,}, but its progress bar ends at "
            f"{bar.done}/{bar.total}. Correct or remove that line, or give the trainer_state.json"
        )

    def _epochs_per(self, counts: Floats, slack: int = 0) -> tuple[float, float] | None:
        """The bounds on the epochs for each count, or None if no one ratio suits all the dicts.

        Args:
            counts: A number for each dict.
            slack: How far a count may be off. An epoch's last update can have fewer batches.
        """
        least = ((self._epochs - self._rounding) / (counts + slack)).max(initial=0)
        is_bound = counts > slack
        highest = (self._epochs + self._rounding)[is_bound]
        most = (highest / (counts[is_bound] - slack)).min(initial=math.inf)
        return (least, most) if least <= most else None
