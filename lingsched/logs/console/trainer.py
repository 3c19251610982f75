"""Works out the steps of the dicts that transformers' `Trainer` prints, which name none.

A dict has only a rounded epoch. The progress bar is drawn a few times a second, so the one before
a dict lags. But tqdm wipes the bar to print, and then draws it afresh: the one after is exact,
unless a buffer has held the dict back. No step is taken on trust. The Trainer logs at the
multiples of one interval, and steps are in proportion to epochs, so both are checked.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from lingsched.logs.console.scanning import Line, Position


@dataclass
class _Dict:
    line: Line
    epoch: float
    rounding: float
    next_bar: Position | None = None


@dataclass
class TrainerOutput:
    """Collects a Trainer's dicts, and all else in its output that bears on their steps."""

    _dicts: list[_Dict] = field(default_factory=list)
    _redrawn: list[Position] = field(default_factory=list)
    _was_wiped: bool = False
    _awaits_bar: _Dict | None = None
    _has_evaluated: bool = False
    _stated_interval: int | None = None
    _summary: _Dict | None = None
    _last_bar: Position | None = None

    @property
    def lines(self) -> list[Line]:
        """The lines that hold a dict with a rate."""
        return [printed.line for printed in self._dicts]

    @property
    def summary(self) -> Line | None:
        """The line with which the last run ended, if one did."""
        return self._summary.line if self._summary else None

    def see(self, line: Line) -> bool:
        """Takes note of a line that names no step. Gives whether it is one of the dicts."""
        if line.bar:
            self._see_bar(line.bar)
        elif line.text.isspace():
            self._was_wiped = True
        cells = line.cells
        interval = cells.get("logging_steps", "")
        if interval.isdigit() and int(interval) > 0:
            self._stated_interval = int(interval)
        if "'epoch': " not in line.text or not _is_epoch(cells.get("epoch", "")):
            return False
        printed = _Dict(line, float(cells["epoch"]), _rounding(cells["epoch"]))
        if "train_runtime" in cells:
            self._summary = printed
            self._awaits_bar = None
        elif "eval_runtime" in cells:
            self._has_evaluated = True
            self._awaits_bar = None
        elif "learning_rate" not in cells:
            return False
        elif not self._dicts or cells != self._dicts[-1].line.cells:  # Each rank may print it.
            self._dicts.append(printed)
            self._awaits_bar = printed
        return True

    def _see_bar(self, bar: Position) -> None:
        if self._awaits_bar:
            self._awaits_bar.next_bar = bar
            self._awaits_bar = None
        if self._was_wiped:
            self._redrawn.append(bar)
        self._was_wiped = False
        # Bars for loading and for evaluating come too, but are shorter or do not follow a wipe.
        if self._redrawn and bar.total == self._redrawn[0].total:
            self._last_bar = bar

    @property
    def total_steps(self) -> int | None:
        """The length of the run, if the bars agree on it."""
        bars = [printed.next_bar for printed in self._dicts if printed.next_bar]
        totals = {bar.total for bar in bars}
        return totals.pop() if len(totals) == 1 else None

    def steps(self) -> tuple[list[int], str] | None:
        """The step of each of `lines` and what it was taken from, or None if that is uncertain."""
        if steps := self._from_bars():
            return steps, "the progress bar after each"
        if steps := self._from_interval():
            return steps, "their epochs and the interval between them"
        return None

    def _from_bars(self) -> list[int] | None:
        shown = [printed.next_bar.done if printed.next_bar else None for printed in self._dicts]
        gaps = Counter(b - a for a, b in itertools.pairwise(shown) if a and b)
        interval = gaps.most_common(1)[0][0] if gaps else shown[0]
        # With so few rows the checks below show little, so the bar must be a fresh one.
        if len(shown) < 3 and self._dicts[0].next_bar not in self._redrawn:
            return None
        if not interval or interval < 0 or shown[0] is None or 2 * shown.count(None) > len(shown):
            return None
        steps: list[int] = []
        for printed, step in zip(self._dicts, shown, strict=True):
            expected = (steps[-1] // interval + 1) * interval if steps else step
            if step is None:
                step = expected
            assert step is not None
            is_last = printed.next_bar is not None and step == printed.next_bar.total
            # `logging_first_step` adds step 1, and some releases log the last one.
            if step % interval and step != 1 and not is_last:
                return None
            steps.append(step)
        if any(a == b for a, b in itertools.pairwise(steps)):
            return None
        return steps if self._epochs_per(steps, slack=1) else None

    def _from_interval(self) -> list[int] | None:
        """Finds which multiples of the interval the dicts are, and then the interval."""
        first, last = self._dicts[0], self._dicts[-1]
        count = len(self._dicts)
        if last.epoch <= first.epoch:
            return None
        start = max(1, round(first.epoch * (count - 1) / (last.epoch - first.epoch)))
        lower, bounds, higher = (
            self._epochs_per(range(multiple, multiple + count), slack=0) if multiple else None
            for multiple in (start - 1, start, start + 1)
        )
        if bounds is None or lower or higher:
            return None
        interval = self._interval_of_ended_run(*bounds) or self._interval_of_wipes()
        interval = interval or self._stated_interval
        if interval is None:
            return None
        return [interval * multiple for multiple in range(start, start + count)]

    def _interval_of_ended_run(self, least: float, most: float) -> int | None:
        """The last bar and the summary give the steps in an epoch."""
        if self._summary is None or self._last_bar is None:
            return None
        epoch, rounding = self._summary.epoch, self._summary.rounding
        if epoch <= rounding:
            return None
        shortest = math.ceil(least * self._last_bar.done / (epoch + rounding))
        longest = math.floor(most * self._last_bar.done / (epoch - rounding))
        return shortest if shortest == longest > 0 else None

    def _interval_of_wipes(self) -> int | None:
        """The bar is wiped for each dict on time, also when the dict itself is held back."""
        steps = sorted({bar.done for bar in self._redrawn if 0 < bar.done < bar.total})
        if self._has_evaluated or len(steps) < max(2, len(self._dicts) - 1):
            return None
        gaps = {b - a for a, b in itertools.pairwise(steps)}
        return gaps.pop() if len(gaps) == 1 and steps[0] % min(gaps) == 0 else None

    def _epochs_per(self, counts: Sequence[int], slack: int) -> tuple[float, float] | None:
        """The bounds on the epochs for each count, or None if no one ratio suits all the dicts.

        Args:
            counts: A number for each dict.
            slack: How far a count may be off. An epoch's last update can have fewer batches.
        """
        least, most = 0.0, math.inf
        for printed, count in zip(self._dicts, counts, strict=True):
            if count + slack > 0:
                least = max(least, (printed.epoch - printed.rounding) / (count + slack))
            if count > slack:
                most = min(most, (printed.epoch + printed.rounding) / (count - slack))
        return (least, most) if least <= most else None


def _is_epoch(text: str) -> bool:
    try:
        return text[-1:].isdigit() and (float(text) == 0 or 1e-12 < float(text) < 1e9)
    except ValueError:
        return False


def _rounding(epoch: str) -> float:
    """The Trainer rounds an epoch to two decimals, or to four digits, and drops trailing zeros."""
    exponent = Decimal(epoch).as_tuple().exponent
    assert isinstance(exponent, int)
    coarsest = 0.005 if float(epoch) < 100 else float(epoch) * 5e-4
    return min(0.5 * 10.0 ** min(exponent, 0), coarsest) + 1e-12 * float(epoch)
