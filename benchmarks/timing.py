"""Times contenders in turns, so that a busy moment slows them all alike."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    """A measurement of ours beside another's, and the largest ratio that is good enough."""

    work: str
    ours: float
    theirs: float
    against: str
    bar: float
    unit: str = "s"

    @property
    def ratio(self) -> float:
        """Ours over theirs."""
        return self.ours / self.theirs

    def cells(self) -> list[str]:
        """The row as it is printed."""
        ours, theirs = (_size(amount, self.unit) for amount in (self.ours, self.theirs))
        verdict = "holds" if self.ratio <= self.bar else "MISSED"
        return [
            self.work,
            ours,
            self.against,
            theirs,
            *map(_times, (self.ratio, self.bar)),
            verdict,
        ]


def _size(amount: float, unit: str) -> str:
    scales = {"M": 1e6, "": 1, "m": 1e-3, "µ": 1e-6}
    prefix = next((prefix for prefix, scale in scales.items() if amount >= scale), "µ")
    return f"{amount / scales[prefix]:.3g} {prefix}{unit}".strip()


def _times(ratio: float) -> str:
    return f"1/{1 / ratio:.3g}" if ratio <= 0.5 else f"{ratio:.3g}"


def race(
    work: str,
    ours: Callable[[], Any],
    against: str,
    theirs: Callable[[], Any],
    bar: float,
    rounds: int = 21,
) -> Row:
    """Times two calls, once it is clear that they give the same value."""
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
    own, other = interleaved(ours, theirs, rounds=rounds)
    return Row(work, own, other, against, bar)


def interleaved(*calls: Callable[[], object], rounds: int = 21, slot: float = 0.02) -> list[float]:
    """The median seconds that each call takes, after one call to warm it up."""
    counts = []
    for call in calls:
        call()
        counts.append(max(1, int(slot / timed(call))))
    turns = [[timed(c, n) for c, n in zip(calls, counts, strict=True)] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def timed(call: Callable[[], object], count: int = 1) -> float:
    """The mean seconds of `count` calls."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def peak(call: Callable[[], object]) -> int:
    """The most bytes that a call holds at once."""
    tracemalloc.start()
    call()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most
