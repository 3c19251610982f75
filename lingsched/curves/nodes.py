"""Combinations, arbitrary formulas, and framework-specific code."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lingsched import backends
from lingsched.backends import Array, Backend
from lingsched.backends.base import CONSTANTS, FUNCTIONS
from lingsched.curves.base import Breakpoint, Curve, External
from lingsched.errors import BackendError, suggest

Operation = Literal["minimum", "maximum", "mul", "add"]

_OPERATORS = {"mul": operator.mul, "add": operator.add}

# The backend attributes meant for formulas. The other methods are for the built-in nodes.
_FORMULA_API = (*FUNCTIONS, *CONSTANTS, "to_float", "elapsed", "sigmoid", "repeated")


@dataclass(frozen=True, eq=False)
class Combination(Curve):
    """The minimum, maximum, product or sum of several curves.

    >>> from lingsched import backends, curves
    >>> capped = Combination("minimum", [curves.Ramp((0, 0), (100, 1)), curves.Constant(0.75)])
    >>> backends.get("numpy").run(capped.evaluate, [50, 100]).tolist()
    [0.5, 0.75]

    Attributes:
        operation: `minimum`, `maximum`, `mul` or `add`.
        curves: One or more curves, which all see the same step.
        listed: Whether the user listed the curves, and so could remove one that has no effect.
    """

    operation: Operation
    curves: Sequence[Curve]
    listed: bool = True

    @property
    def children(self) -> Sequence[Curve]:
        return self.curves

    @functools.cached_property
    def needs_step(self) -> bool:
        return any(curve.needs_step for curve in self.curves)

    def evaluate(self, xp: Backend, step: Array) -> Array:
        if self.operation in _OPERATORS:
            combine = _OPERATORS[self.operation]
        else:
            combine = getattr(xp, self.operation)
        return functools.reduce(combine, [curve.evaluate(xp, step) for curve in self.curves])


@dataclass(frozen=True, eq=False)
class Formula(Curve):
    """Any function of the step, written once forevery framework.

    The function receives a `backends.Backend`, called `xp`, and the step: a Python number, an
    array, or a tensor that is being traced. So:

    - Turn the step into a value with `xp.to_float(step)` or `xp.elapsed(step, knot)` before any
      arithmetic, or a comparison with a fraction. It is usually an integer, and TensorFlow does
      not mix those with floats.
    - Use operators and the functions of `xp`, which `Backend` lists, and not `math` or NumPy.
    - Select with `xp.where`, and not with `if`, wherever the choice depends on the step.
    - Have no side effects. The function may be called once for many steps, or twice for one.

    Division by 0, overflow and a fractional power of a negative number give inf or NaN in every
    backend, Python included.

    >>> from lingsched import backends
    >>> def root(xp, step):
    ...     return xp.minimum(1 / xp.sqrt(xp.to_float(step)), 0.1)
    >>> backends.get("numpy").run(Formula(root).evaluate, [0, 400]).tolist()
    [0.1, 0.05]
    >>> backends.get("python").run(Formula(root).evaluate, 0)
    0.1

    Attributes:
        function: Takes `(xp, step)`, and returns the value at each step.
        bends: A `Breakpoint` for each step at which the function bends or jumps. They do not affect
            the values: the analyses sample closely there, and name the field.
    """

    function: Callable[[Backend, Array], Array]
    bends: Sequence[Breakpoint] = ()

    def evaluate(self, xp: Backend, step: Array) -> Array:
        try:
            value = self.function(xp, step)
            return float(value) if xp.name == "python" else value
        except (ArithmeticError, TypeError):
            if xp.name != "python":
                raise
            # Python's operators raise where a framework's give inf or NaN. Its `**` may also give a
            # complex number, which ends in a TypeError. A real bug raises again in NumPy. The step
            # is a float because NumPy's integers wrap, and have no inf or NaN.
            numpy = backends.get("numpy").giving(xp.given)
            return float(numpy.run(self.evaluate, float(step)))
        except AttributeError as error:
            # A `__getattr__` on the backend could say this, but would slow every use of `xp`.
            if error.obj is not xp:
                raise
            known = [name for name in _FORMULA_API if hasattr(xp, name)]
            raise AttributeError(f"xp has no {error.name}: {suggest(error.name, known)}") from error

    def marks(self, start: float, stop: float, repeats: int) -> Sequence[Breakpoint]:
        return self.bends


@dataclass(frozen=True, eq=False)
class Callback(Curve):
    """A plain Python function of one step, which every backend calls on the host.

    It may use `if` and `math`, but a compiled program must stop to call it, and it has no gradient.
    TensorFlow cannot compile it with XLA. Prefer a `Formula` where one will do.

    Attributes:
        function: Takes one step as an int or a float, and returns a number.
    """

    function: Callable[[float], float]

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return xp.call_on_host(self._map, step)

    def _map(self, steps: Array) -> Array:
        import numpy as np

        steps = np.asarray(steps)
        values = [float(self.function(step)) for step in steps.ravel().tolist()]
        return np.reshape(values, steps.shape)


@dataclass(frozen=True, eq=False)
class Opaque(External):
    """A user's code for particular frameworks. Other backends raise an error.

    A schedule whose class overrides `Value` or `value` has one of these as its curve.

    Attributes:
        owner: The name of that class, for the error.
        functions: A function of the step for each framework, by the name of its backend.
    """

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
