"""Keeps the paths that patterns match stable across saving and loading."""

import re
from collections.abc import Sequence
from typing import Any

# The path and the shape of a weight, as JSON values.
Weight = dict[str, Any]


class WeightPaths:
    """The paths of an optimizer's weights, or the paths that they had when the model was saved.

    Loading or copying a model often changes its paths: nested layers lose their parents' names, and
    unnamed layers get new numbers. The weights must stay in their groups, so the original paths are
    saved in the optimizer's config.

    But a config can also create an optimizer for other weights, and Keras builds an optimizer
    before it loads the variables. So saved paths are unconfirmed until the variables are loaded.

    Attributes:
        weights: What to save: the current paths, unless the saved ones have been confirmed.
        unconfirmed: Saved paths that differ from the current ones, and are provisionally in use.
    """

    def __init__(self, saved: Sequence[Weight]) -> None:
        self.weights: list[Weight] = list(saved)
        self.unconfirmed: list[Weight] = []

    def may_be_saved(self, variables: Sequence[Any]) -> bool:
        """Returns whether `variables` may be the weights that were saved. Call it before `bind`."""
        return _signature(self.weights) == _signature(describe(variables))

    def bind(self, variables: Sequence[Any]) -> list[str]:
        """Returns the saved paths if `variables` may be the saved weights, or else their own."""
        current = describe(variables)
        if self.weights != current and self.may_be_saved(variables):
            self.unconfirmed = self.weights
        self.weights = current
        return [weight["path"] for weight in self.unconfirmed or current]

    def confirm(self) -> None:
        """Keeps any saved paths, since the saved variables have been loaded."""
        self.weights = self.unconfirmed or self.weights
        self.unconfirmed = []

    def current(self) -> list[str]:
        """Returns the paths in `weights`."""
        return [weight["path"] for weight in self.weights]


def describe(variables: Sequence[Any]) -> list[Weight]:
    """Returns the path and the shape of each of the `variables`."""
    return [
        # A `tf.Variable` has no path.
        {"path": getattr(variable, "path", variable.name), "shape": list(variable.shape)}
        for variable in variables
    ]


def _signature(weights: Sequence[Weight]) -> list[tuple[list[str], list[int]]]:
    """Returns what loading preserves: each weight's shape, and its last two names unnumbered."""
    signature = []
    for weight in weights:
        names = [re.sub(r"_\d+$", "", name) for name in weight["path"].split("/")[-2:]]
        signature.append((names, weight["shape"]))
    return signature
