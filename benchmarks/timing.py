"""Times contenders in turns, so that a busy moment slows them all alike."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

HEADERS = ["Work", "Ours", "Against", "Theirs", "Ratio", "Bar", ""]

_ROUNDS = 21
# A quick call is repeated for about this long in each turn, so that the clock can resolve it.
_TURN_SECONDS = 0.02
_PREFIXES = {"M": 1e6, "": 1, "m": 1e-3}


@dataclass
class Row:
    """A measurement of ours beside another's.

    Attributes:
        work: What was measured.
        ours: Our result, in `unit`.
        against: What it is compared with.
        theirs: The result of that.
        bar: The largest ratio of ours to theirs that is good enough.
        unit: `s` for seconds, `B` for bytes, `loss`, or nothing for a count.
    """

    work: str
    ours: float
    against: str
    theirs: float
    bar: float
    unit: str = "s"

    @property
    def ratio(self) -> float:
        """Ours over theirs."""
        return self.ours / self.theirs

    @property
    def holds(self) -> bool:
        """Whether the ratio is within the bar."""
        return self.ratio <= self.bar

    def cells(self) -> list[str]:
        """The row as it is printed under `HEADERS`."""
        return [
            self.work,
            _format_amount(self.ours, self.unit),
            self.against,
            _format_amount(self.theirs, self.unit),
            _format_ratio(self.ratio),
            _format_ratio(self.bar),
            "holds" if self.holds else "MISSED",
        ]


def _format_amount(amount: float, unit: str) -> str:
    if unit == "loss":
        return f"{amount:.4f}"
    for prefix, scale in _PREFIXES.items():
        if amount >= scale:
            return f"{amount / scale:.3g} {prefix}{unit}".strip()
    return f"{amount / 1e-6:.3g} µ{unit}"


def _format_ratio(ratio: float) -> str:
    """A small ratio reads better as `1/40` than as `0.025`."""
    if 0 < ratio <= 0.5:
        return f"1/{1 / ratio:.3g}"
    return f"{ratio:.3g}"


def race(
    work: str,
    *,
    ours: Callable[[], Any],
    against: str,
    theirs: Callable[[], Any],
    bar: float,
    rounds: int = _ROUNDS,
) -> Row:
    """Checks that two calls give the same value, and times them. The arguments are as in `Row`."""
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
    our_seconds, their_seconds = interleaved(ours, theirs, rounds=rounds)
    return Row(work, ours=our_seconds, against=against, theirs=their_seconds, bar=bar)


def interleaved(*calls: Callable[[], object], rounds: int = _ROUNDS) -> list[float]:
    """The median seconds that each call takes. In each round, every call has one turn."""
    repeats = []
    for call in calls:
        call()  # The first call may import, trace or compile.
        repeats.append(max(1, int(_TURN_SECONDS / _mean_seconds(call, count=1))))
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, count, seconds in zip(calls, repeats, samples, strict=True):
            seconds.append(_mean_seconds(call, count))
    return [statistics.median(seconds) for seconds in samples]


def _mean_seconds(call: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that a call holds at once."""
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak
