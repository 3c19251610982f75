"""The array interface that formulas are written against."""

import copy
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Protocol, TypeAlias

from lingsched.backends.grid import FLOAT32, Grid
from lingsched.errors import BackendError

Array: TypeAlias = Any
"""A number, array or tensor of some backend. All have Python's arithmetic and `<`, `>=`."""

Evaluate: TypeAlias = Callable[["Backend", Array], Array]

_ELEMENTWISE = (
    *("exp", "expm1", "log", "log1p", "sin", "sqrt", "floor"),
    *("power", "minimum", "maximum", "where"),
)


class Source(Protocol):
    """A number that changes as a run goes on, with state that a checkpoint must hold."""

    name: str

    @property
    def reads_files(self) -> bool:
        """Whether it can change without a call from this process."""

    def current(self) -> float:
        """The number now."""

    def variables(self) -> Any:
        """The TensorFlow variables that hold the state."""

    def exchange(self, held: list[float] | None, change: Any = None) -> list[float]:
        """The state that variables should hold, given the state that they do."""


class Backend:
    """A framework's arithmetic, known in formulas as `xp`.

    Steps are integers or floats, and stay so until `to_float` or `gap` turns them into values.
    Values are float64 on the host or for a float64 result, else float32. Wherever an operation
    takes two arrays, either may be a Python number.
    """

    name: str

    exp: Callable[[Array], Array]
    expm1: Callable[[Array], Array]
    log: Callable[[Array], Array]
    log1p: Callable[[Array], Array]
    sin: Callable[[Array], Array]
    sqrt: Callable[[Array], Array]
    floor: Callable[[Array], Array]
    power: Callable[[Array, Array], Array]
    minimum: Callable[[Array, Array], Array]
    maximum: Callable[[Array, Array], Array]
    where: Callable[[Array, Array, Array], Array]

    def __init__(self, dtype: str, namespace: object = None) -> None:
        """Takes each operation above from `namespace`, unless the subclass defines it."""
        for operation in _ELEMENTWISE:
            function = getattr(self, operation, None) or getattr(namespace, operation)
            setattr(self, operation, function)
        self.given: Mapping[Source, Array] = {}
        self.dtype = dtype
        self.precision = "float64" if dtype in ("float64", "int64") else "float32"

    # What each framework provides.

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        """Evaluates at a user's step, and gives a result of its shape and of type `dtype`."""
        raise NotImplementedError

    def to_float(self, x: Array) -> Array:
        """A step, or any number, as a value."""
        raise NotImplementedError

    def grid(self, step: Array) -> Grid:
        """What the step's dtype can hold."""
        raise NotImplementedError

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        """How many of the sorted `edges` are at or before each step."""
        raise NotImplementedError

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        """`numbers[index]`, as values, or in the dtype of `like`."""
        raise NotImplementedError

    def from_host(self, values: Array) -> Array:
        """A result that was computed in Python or NumPy, as this framework's."""
        raise NotImplementedError

    def to_host(self, step: Any) -> Array | None:
        """This framework's array as a NumPy one, or None if it is traced and has no value yet."""
        return None

    # What a framework may do better.

    def on_host(self, step: Array) -> int | None:
        """The step as a Python int, if reading it is allowed and beats running kernels."""
        return None

    def extent(self, step: Array) -> tuple[float, float]:
        """Bounds on the steps, so that parts which none of them reaches can be left out."""
        grid = self.grid(step)
        return grid.lowest, grid.highest

    def gap(self, later: Array, earlier: Array) -> Array:
        """`later - earlier`, which is not negative, subtracted as steps and then made a value."""
        return self.to_float(later - earlier)

    def clip(self, step: Array, low: Array, high: Array) -> Array:
        """The step, held between two others. `high` may be None."""
        if self.grid(step).whole:
            step = self.maximum(step, low)
            return step if high is None else self.minimum(step, high)
        # A tie in `maximum` would halve the gradient.
        step = self.where(step < low, low, step)
        return step if high is None else self.where(step > high, high, step)

    def divide(self, step: Array, period: Fraction) -> tuple[Array, Array]:
        """The whole periods in `step`, and the rest in units of `1 / period.denominator` steps."""
        grid = self.grid(step)
        if period.denominator > 1:
            step = (step if grid.whole else self.floor(step)) * period.denominator
        if period.numerator > grid.highest:
            return self.to_float(0), step
        ticks = grid.up(period.numerator)
        rest = step % ticks
        count = step // ticks if grid.whole else self.floor((step - rest) / ticks + 0.5)
        return self.to_float(count), rest

    def call(self, function: Callable[[Array], Array], step: Array) -> Array:
        """The value of a user's function that is written in this framework."""
        return self.to_float(function(step))

    def call_on_host(self, function: Callable[[Array], Array], step: Array) -> Array:
        """The value of a function from NumPy steps to float64 values."""
        return self.to_float(function(step))

    def read(self, source: Source) -> Array:
        """A source's number when the code runs, which may be long after it is traced."""
        return self.to_float(source.current())

    # What follows from the above.

    def giving(self, values: Mapping[Source, Array]) -> "Backend":
        """This backend, with values that stand in for the sources' own."""
        twin = copy.copy(self)
        twin.given = values
        return twin

    def elapsed(self, step: Array, knot: float) -> Array:
        """`max(step - knot, 0)`, with no rounding before the subtraction."""
        grid = self.grid(step)
        if knot > grid.highest:
            return self.to_float(0)
        first = grid.up(knot)
        since = self.gap(self.clip(step, first, None), first)
        lead = float(first) - knot
        return self.where(step >= first, since + lead, 0.0) if lead else since

    def sigmoid(self, x: Array) -> Array:
        """`1 / (1 + exp(-x))`, accurate in both tails."""
        small = self.exp(self.where(x < 0, x, -x))
        return self.where(x < 0, small, 1.0) / (1 + small)

    def repeated(self, factor: float, count: Array) -> Array:
        """`factor ** count`, without multiplying the error of rounding `factor` to float32."""
        if self.precision == "float64" or not 1e-30 < factor < 1e30:
            return self.power(self.to_float(factor), count)
        head = FLOAT32.up(factor) if factor < 1 else FLOAT32.down(factor)
        tail = self.log1p(self.to_float((factor - head) / head))
        return self.power(self.to_float(head), count) * self.exp(tail * count)


def not_a_step(dtype: object) -> BackendError:
    """The error for an array that holds neither integers nor floats."""
    return BackendError(f"Steps are integers or floats, but these have dtype {dtype}.")
