"""Works out the steps of the dicts that transformers' `Trainer` prints, which name none.

A dict has only a rounded epoch. The progress bar is drawn a few times a second, so the one before
a dict lags. But tqdm wipes the bar to print, and then draws it afresh: the one after is exact,
unless a buffer has held the dict back. No step is taken on trust. The Trainer logs at the
multiples of one interval, and steps are in proportion to epochs, so both are checked.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from lingsched.errors import ConfigError
from lingsched.logs.console.scanning import Line, Position

_UNLABELLED_BAR = re.compile(r" {0,20}\d{1,3}%\|")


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
    _unlabelled: dict[int, Position] = field(default_factory=dict)
    _has_crashed: bool = False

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
            if _UNLABELLED_BAR.match(line.text):
                self._unlabelled[line.bar.total] = line.bar
        elif line.text.startswith("Traceback (most recent call last)"):
            self._has_crashed = True
        elif line.text.isspace():
            self._was_wiped = True
        cells = line.cells
        interval = cells.get("logging_steps", "")
        if interval.isdigit() and int(interval) > 0:
            self._stated_interval = int(interval)
        if "'epoch': " not in line.text or not _is_amount(cells.get("epoch", "")):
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
        if final := self._final_bar():
            return final.total
        bars = [printed.next_bar for printed in self._dicts if printed.next_bar]
        totals = {bar.total for bar in bars}
        return totals.pop() if len(totals) == 1 else None

    def steps(self) -> tuple[list[int], str] | None:
        """The step of each of `lines` and what it was taken from, or None if that is uncertain.

        Raises:
            ConfigError: The progress bar contradicts the interval that the output states.
        """
        if steps := self._from_bars():
            return steps, "the progress bar after each"
        return self._from_interval()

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

    def _from_interval(self) -> tuple[list[int], str] | None:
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
        multiples = range(start, start + count)
        final = self._final_bar()
        origin = "their epochs and the interval between them"
        interval = self._interval_of_wipes()
        if final:
            permitted = self._permitted_intervals(final, multiples[-1])
            if self._stated_interval and self._stated_interval not in permitted:
                raise self._contradiction(final, multiples[-1])
            interval = self._interval_of_ended_run(final, permitted, *bounds) or interval
        if interval is None and self._stated_interval:
            interval = self._stated_interval
            origin = f"their epochs and `logging_steps={interval}`"
            origin += "" if final else self._check_run_under_way(interval, multiples[-1])
        if interval is None:
            return None
        steps = [interval * multiple for multiple in multiples]
        if final:
            steps[-1] = min(steps[-1], final.done)
        return steps, origin

    def _final_bar(self) -> Position | None:
        """Where the run's own bar stood when it printed its summary, and so all of its dicts."""
        if self._summary is None or self._summary.line.number < self._dicts[-1].line.number:
            return None
        if self._last_bar:
            return self._last_bar
        # A capture may keep only each bar's last state. The summary's speed tells whose it is.
        cells = self._summary.line.cells
        runtime, speed = cells["train_runtime"], cells.get("train_steps_per_second", "")
        if not _is_amount(runtime) or not _is_amount(speed):
            return None
        length = float(runtime) * float(speed)
        doubt = 0.0005 * float(runtime) + 0.001 * length  # Three decimals, or four digits.
        fitting = [bar for bar in self._unlabelled.values() if abs(bar.total - length) <= doubt]
        return fitting[0] if len(fitting) == 1 and fitting[0].done == fitting[0].total else None

    def _permitted_intervals(self, final: Position, multiple: int) -> range:
        """Those for which the last dict, which is this multiple, is the last before the end."""
        assert self._summary is not None
        longest = final.done // multiple
        if self._summary.epoch == self._dicts[-1].epoch:  # Some releases log the last step too.
            longest = (final.done - 1) // (multiple - 1)
        return range(final.done // (multiple + 1) + 1, longest + 1)

    def _interval_of_ended_run(
        self, final: Position, permitted: range, least: float, most: float
    ) -> int | None:
        """The last bar and the summary also give the steps in an epoch."""
        assert self._summary is not None
        epoch, rounding = self._summary.epoch, self._summary.rounding
        if epoch <= rounding:
            return None
        shortest = max(math.ceil(least * final.done / (epoch + rounding)), permitted.start)
        longest = min(math.floor(most * final.done / (epoch - rounding)), permitted.stop - 1)
        return shortest if shortest == longest else None

    def _check_run_under_way(self, interval: int, multiple: int) -> str:
        """Holds a stated interval against the unfinished bar, and gives any doubt as a clause."""
        unfinished = [bar for bar in self._unlabelled.values() if bar.done < bar.total]
        bar = self._last_bar or max(unfinished, key=lambda bar: bar.total, default=None)
        if bar is None:
            return ""
        is_ahead = bar.done > interval * (multiple + 1)
        # A buffer may hold dicts back, but not once the process has ended.
        if interval * (multiple - 1) >= bar.total or (is_ahead and self._has_crashed):
            raise self._contradiction(bar, multiple)
        if is_ahead:
            return f". The bar is at {bar.done:,}, so rows are held back or that interval is wrong"
        return ""

    def _contradiction(self, bar: Position, multiple: int) -> ConfigError:
        assert self._stated_interval is not None
        return ConfigError(
            f"states `logging_steps={self._stated_interval}`, which puts its last row at step "
            f"{self._stated_interval * multiple:,}, but its progress bar ends at "
            f"{bar.done}/{bar.total}. Correct or remove that line, or give the trainer_state.json"
        )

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


def is_same_step(line: Line, row: Line, step: int) -> bool:
    """Whether a dict has the epoch of the row at `step`, in digits that tell steps apart."""
    epoch = row.cells.get("epoch", "")
    if not _is_amount(epoch) or line.cells.get("epoch") != epoch:
        return False
    rounding = _rounding(epoch)
    return 2 * rounding * step < float(epoch) - rounding


def _is_amount(text: str) -> bool:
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
