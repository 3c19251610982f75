"""Works out the steps of the dicts that transformers' `Trainer` prints, which name none.

A dict has only a rounded epoch. The progress bar is drawn a few times a second, so the one before
a dict lags. But tqdm wipes the bar to print, and then draws it afresh: the one after is exact,
unless a buffer has held the dict back. So every step is validated. The Trainer logs at the
multiples of one interval, and steps are in proportion to epochs, so both are checked.
"""

import numpy as np

from lingsched.errors import ConfigError
from lingsched.logs.console import parsing
from lingsched.logs.console.scanning import Lines, whole
from lingsched.logs.table import Floats, Mask, Rows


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
        is_new = (cells[:, 1:] != cells[:, :-1]).any(axis=0)  # Each rank may print the dict.
        self.rows = rows[np.append(True, is_new)]
        self._epochs = lines.numbers("epoch")[self.rows]
        self._rounding = _rounding(lines, self.rows)
        is_summary, is_evaluation = dicts(lines, "train_runtime"), dicts(lines, "eval_runtime")
        self.summary = np.flatnonzero(is_summary)[-1:]
        self._has_ended = bool((self.summary > self.rows[-1]).any())
        self._has_evaluated = is_evaluation.any()

        self._done, self._total = lines.counter(parsing.BAR)
        is_bar = ~np.isnan(self._done)
        # The bar after a dict counts only if no other dict comes first.
        events = np.union1d(self.rows, np.flatnonzero(is_bar | is_summary | is_evaluation))
        self._next = events.take(np.searchsorted(events, self.rows) + 1, mode="clip")
        draws = np.flatnonzero(is_bar | lines.where(lambda layout: layout.role == "wipe"))
        redrawn = draws[1:][is_bar[draws[1:]] & ~is_bar[draws[:-1]]]
        # Bars for loading and for evaluating come too, but they do not follow the first wipe.
        self._redrawn = redrawn[self._total[redrawn] == self._total[redrawn[:1]]]
        totals = np.unique(self._total[np.append(self._redrawn, self._next[is_bar[self._next]])])
        self.length = int(totals[0]) if len(totals) == 1 else None

    def steps(self) -> tuple[Floats, str]:
        """The step of each of `rows`, and what it was taken from.

        Raises:
            ConfigError: They are uncertain, or the bar contradicts the interval that is stated.
        """
        if (steps := self._from_bars()) is not None:
            return steps, "the progress bar after each"
        fix = ""  # An interval helps only if the epochs show that no row is missing.
        if (multiples := self._multiples()) is not None:
            stated = whole(self._lines.numbers("logging_steps"))
            if interval := self._interval_of_wipes():
                origin = "the interval between them"
            elif interval := int(np.append(0, stated[stated > 0])[-1]):
                origin = f"`logging_steps={interval}`{self._check(interval, int(multiples[-1]))}"
            if interval:
                # Some releases log the last step too, which need be no multiple.
                steps = interval * multiples
                if self._has_ended and steps[-2] < self._last_bar()[0] < steps[-1]:
                    steps[-1] = self._last_bar()[0]
                return steps, f"their epochs and {origin}"
            fix = "add a line `logging_steps=N` with the run's own setting, "
        raise ConfigError(
            "is a Trainer's output, whose rows have no step, and its progress bar and epochs "
            f"leave the steps uncertain. Give the trainer_state.json of a checkpoint, {fix}or "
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
        is_sound = is_logged.all() and np.diff(steps).all() and self._fit_epochs(steps, slack=1)
        return steps if is_sound else None

    def _multiples(self) -> Floats | None:
        """Which multiples of the interval the dicts are, if their epochs settle that."""
        first, last, count = self._epochs[0], self._epochs[-1], len(self.rows)
        if last <= first:
            return None
        start = max(1, round(first * (count - 1) / (last - first)))
        multiples = np.arange(count, dtype=np.float64) + start
        may_be_lower = start > 1 and self._fit_epochs(multiples - 1)
        is_certain = not may_be_lower and not self._fit_epochs(multiples + 1)
        return multiples if is_certain and self._fit_epochs(multiples) else None

    def _interval_of_wipes(self) -> int | None:
        """The bar is wiped for each dict on time, also when the dict itself is held back."""
        done, total = self._done[self._redrawn], self._total[self._redrawn]
        steps = np.unique(done[(done > 0) & (done < total)])
        # An evaluation wipes it too. That is harmless only where each wipe has shown its row.
        has_other_wipes = not self._has_ended or len(steps) > len(self.rows)
        if (self._has_evaluated and has_other_wipes) or len(steps) < max(2, len(self.rows) - 1):
            return None
        gaps = np.unique(np.diff(steps))
        return int(gaps[0]) if len(gaps) == 1 and steps[0] % gaps[0] == 0 else None

    def _last_bar(self) -> tuple[float, float]:
        """The count and the total of the last state of the run's bar, or NaN if it has none."""
        # A capture may keep only each bar's last state. The longest is then taken for the run's.
        is_unlabelled = self._lines.where(lambda layout: layout.role == "unlabelled bar")
        bars = self._redrawn if len(self._redrawn) else is_unlabelled
        total = np.nanmax(self._total[bars], initial=-1)
        states = self._done[self._total == total]
        return (states[-1], total) if len(states) else (np.nan, np.nan)

    def _check(self, interval: int, multiple: int) -> str:
        """Holds a stated interval against the run's bar, and gives any doubt as a sentence."""
        step, (done, total) = interval * multiple, self._last_bar()
        is_ahead = done > step + interval
        is_at_end = (self._lines.numbers("epoch")[self.summary] == self._epochs[-1]).any()
        is_behind = step - interval >= total or (self._has_ended and step > done and not is_at_end)
        # A buffer may hold dicts back, but not once the process has ended.
        if is_behind or (is_ahead and (self._has_ended or "crash" in self._lines.examples)):
            raise ConfigError(
                f"states `logging_steps={interval}`, which puts its last row at step {step:,}, "
                f"but its progress bar ends at {done:.0f}/{total:.0f}. Correct or remove that "
                "line, or give the trainer_state.json"
            )
        doubt = f". The bar is at {done:,.0f}, so rows are held back or that interval is wrong"
        return doubt if is_ahead else ""

    def _fit_epochs(self, counts: Floats, slack: int = 0) -> bool:
        """Whether the dicts' epochs are in proportion to these counts.

        Args:
            counts: A number for each dict.
            slack: How far a count may be off. An epoch's last update can have fewer batches.
        """
        lowest = (self._epochs - self._rounding) / (counts + slack)
        with np.errstate(divide="ignore"):
            highest = (self._epochs + self._rounding) / np.maximum(counts - slack, 0)
        return bool(lowest.max() <= highest.min())
