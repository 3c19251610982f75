"""Notices a scheduler that is not stepped once for each update."""

from lingsched.backends import Array

# The two limits below are for each window of this many updates.
_WINDOW = 30
# A correct loop never misses a call of the scheduler's `step()`. But a few updates may come before
# the loop, as they do to warm up a CUDA graph.
_MOST_MISSED = 4
# A correct loop also calls `step()` after an update that `GradScaler` skipped. Consecutive skips
# count once.
_MOST_SURPLUS = 9


class Guard:
    """Counts, in each window of updates, those that did not come one step after the last."""

    def __init__(self) -> None:
        self._has_warned = False
        self.reset()

    def reset(self) -> None:
        """Forgets the counts, as after a checkpoint was loaded."""
        self._updates = 0
        self._first_step = 0
        self._last_step = 0
        self._last_overflow: Array = None
        self._missed = 0
        self._surplus = 0

    def is_off_pace(self, step: int, overflow: Array) -> bool:
        """Takes note of an update at the schedule's `step`, and says whether a warning is due.

        Args:
            step: Where the scheduler stands.
            overflow: The `found_inf` that `GradScaler` has given a fused optimizer, or None.
        """
        if self._updates == 0:
            self._first_step = step
        elif step > self._last_step + 1:
            self._surplus += 1
        # The overflow is read last, since reading it waits for the GPU.
        elif step == self._last_step and not self._last_overflow:
            self._missed += 1
        self._updates += 1
        self._last_step = step
        self._last_overflow = overflow
        if self._missed > _MOST_MISSED or self._surplus > _MOST_SURPLUS:
            return not self._has_warned
        if self._updates % _WINDOW == 0:
            self._missed = 0
            self._surplus = 0
        return False

    def warning(self) -> str:
        """The text of the one warning."""
        self._has_warned = True
        updates = self._updates - 1
        steps = self._last_step - self._first_step
        return (
            f"The optimizer has made {updates} updates, and the scheduler {steps} steps, so the "
            "rate is not the planned one. Call scheduler.step() once after each optimizer.step(), "
            'or pass stepping="auto", which follows the updates by itself.'
        )
