"""Watches the backward passes before an optimizer's first update, to check the loop around it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lingsched.backends import Array
from lingsched.errors import ConfigError

# A pass may miss some weights, such as experts or an unused head, so several are watched. Not all
# are, since a weight that has had a hook costs every later pass about a microsecond.
_MAX_WATCHED = 32


class BackwardPasses:
    """Counts the gradients that reach some weights, from `watch` until `stop`.

    Args:
        accumulate: The number of passes that the plan requires for each update.
    """

    def __init__(self, accumulate: int = 1) -> None:
        self.accumulate = accumulate
        self._counts: Counter[int] = Counter()
        self._versions: dict[int, int] = {}
        self._handles: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a weight has no hooks.
        return BackwardPasses, (self.accumulate,)

    def watch(self, weights: Sequence[Array]) -> None:
        """Starts to count from 0."""
        self.stop()
        trained = [weight for weight in weights if weight.requires_grad and weight.is_leaf]
        watched = trained[:: len(trained) // _MAX_WATCHED + 1]
        self._handles = [w.register_post_accumulate_grad_hook(self._count) for w in watched]

    def stop(self) -> None:
        """Removes the hooks, and forgets the passes."""
        for handle in self._handles:
            handle.remove()
        self._handles = []
        self._counts.clear()
        self._versions.clear()

    @property
    def count(self) -> int:
        """The number of passes so far."""
        return max(self._counts.values(), default=0)

    def check_accumulation(self) -> None:
        """Raises if an update is about to apply fewer batches than the plan's `accumulate`."""
        # With no passes at all, the gradients come from a closure or have been assigned.
        if 0 < self.count < self.accumulate:
            raise ConfigError(
                f"is {self.accumulate}, but the first update comes after {self.count} backward "
                f"pass(es). Step the optimizer once for every {self.accumulate} batches, as with "
                f"Accelerator(gradient_accumulation_steps={self.accumulate}), or remove this field",
                "optimizer.accumulate",
            )

    def take_unseen_update(self, weights: Sequence[Array]) -> bool:
        """Returns, once for each pass, whether a weight has been written to since that pass."""
        versions = self._versions
        has_changed = any(versions.get(id(w), w._version) != w._version for w in weights)
        if has_changed:
            versions.clear()
        return has_changed

    def _count(self, weight: Array) -> None:
        self._counts[id(weight)] += 1
        # PyTorch raises a tensor's version with each operation in place.
        self._versions[id(weight)] = weight._version
