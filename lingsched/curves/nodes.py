"""Combinations, free formulas, and code that is bound to one framework."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lingsched.backends import Array, Backend
from lingsched.curves.base import Breakpoint, Curve, External
from lingsched.errors import BackendError

Operation = Literal["minimum", "maximum", "mul", "add"]


@dataclass(frozen=True, eq=False)
class Combination(Curve):
    """The minimum, maximum, product or sum of several curves."""

    operation: Operation
    curves: Sequence[Curve]

    @property
    def children(self) -> Sequence[Curve]:
        return self.curves

    @functools.cached_property
    def needs_step(self) -> bool:
        return any(curve.needs_step for curve in self.curves)

    def evaluate(self, xp: Backend, step: Array) -> Array:
        combine = getattr(operator if self.operation in ("mul", "add") else xp, self.operation)
        return functools.reduce(combine, [curve.evaluate(xp, step) for curve in self.curves])


@dataclass(frozen=True, eq=False)
class Formula(Curve):
    """Any function of a backend and a step, with the steps at which it bends."""

    function: Callable[[Backend, Array], Array]
    bends: Sequence[Breakpoint] = ()

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return self.function(xp, step)

    def marks(self, start: float, stop: float, repeats: int) -> Sequence[Breakpoint]:
        return self.bends


@dataclass(frozen=True, eq=False)
class Callback(Curve):
    """A plain Python function of one step, which every backend calls on the host."""

    function: Callable[[float], float]

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return xp.call_on_host(self._map, step)

    def _map(self, steps: Array) -> Array:
        import numpy as np

        steps = np.asarray(steps)
        return np.reshape([float(self.function(t)) for t in steps.ravel().tolist()], steps.shape)


@dataclass(frozen=True, eq=False)
class Opaque(External):
    """A user's code for some frameworks, by the name of their backend. Others refuse it."""

    owner: str
    functions: Mapping[str, Callable[[Array], Array]]

    def admit(self, xp: Backend) -> None:
        if xp.name not in self.functions:
            raise BackendError(
                f"{self.owner} is written in raw {' and '.join(self.functions)}, so the {xp.name} "
                "backend cannot evaluate it. Use that framework, or give the class a Curve method "
                "in place of Value and value."
            )

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return xp.call(self.functions[xp.name], step)
