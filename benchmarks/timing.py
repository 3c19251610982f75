"""Times contenders in turns, so that a busy moment slows them all alike."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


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
