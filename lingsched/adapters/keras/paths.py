"""The paths by which patterns choose weights, which outlast saving a model."""

import re
from collections.abc import Sequence
from typing import Any

# The path and the shape of a weight, as JSON holds them.
Weight = dict[str, Any]


class Paths:
    """Those of an optimizer's weights, or those that they had before the model was saved.

    A model that is loaded or copied often has other paths than the one that was saved: nested
    layers lose their parents' names, and unnamed ones get new numbers. Its weights must stay in
    their groups, so the first paths are saved in the optimizer's config.

    But a config also serves to make a like optimizer for other weights, and Keras builds an
    optimizer before it loads the variables. So saved paths are on trial until the variables come.

    Attributes:
        weights: What to save: the weights' own paths, unless the saved ones have been confirmed.
    """

    def __init__(self, saved: Sequence[Weight]) -> None:
        self.weights: list[Weight] = list(saved)
        self._on_trial: list[Weight] = []

    def of(self, variables: Sequence[Any]) -> list[str]:
        """The saved paths if these may be the weights that had them, and else their own."""
        saved = self.weights
        self.weights = [
            # A `tf.Variable` has no path.
            {"path": getattr(variable, "path", variable.name), "shape": list(variable.shape)}
            for variable in variables
        ]
        if saved != self.weights and _outline(saved) == _outline(self.weights):
            self._on_trial = saved
        return _paths(self._on_trial or self.weights)

    def confirm(self) -> None:
        """Keeps any saved paths that `of` gave, since the saved variables have been loaded."""
        self.weights = self._on_trial or self.weights
        self._on_trial = []

    def corrected(self) -> list[str]:
        """The weights' own paths if `of` gave others that were never confirmed, and else none."""
        return _paths(self.weights) if self._on_trial else []

    def reject(self) -> None:
        """Forgets any saved paths that have not been confirmed."""
        self._on_trial = []


def _paths(weights: Sequence[Weight]) -> list[str]:
    return [weight["path"] for weight in weights]


def _outline(weights: Sequence[Weight]) -> list[tuple[list[str], list[int]]]:
    """What loading leaves as it was: a weight's and its layer's name, unnumbered, and its shape."""
    outline = []
    for weight in weights:
        names = [re.sub(r"_\d+$", "", name) for name in weight["path"].split("/")[-2:]]
        outline.append((names, weight["shape"]))
    return outline
