"""The array interface that formulas are written against."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Protocol, TypeAlias

from lingsched.backends.grid import FLOAT32, Grid
from lingsched.errors import BackendError

Array: TypeAlias = Any
"""A number, array or tensor of some backend. All have Python's arithmetic and comparisons."""

Unary: TypeAlias = Callable[[Array], Array]
Binary: TypeAlias = Callable[[Array, Array], Array]

Evaluate: TypeAlias = Callable[["Backend", Array], Array]
"""A function of `(xp, step)`, such as a curve's `evaluate`."""

# float32 has full precision in this range, with a margin on both sides.
_MIN_SAFE_FLOAT32, _MAX_SAFE_FLOAT32 = 1e-30, 1e30


class Source(Protocol):
    """A number that changes during a run, and whose state must be checkpointed.

    The factor of a `DevBasedSchedule` is an example. `curves.Live` reads it.

    Attributes:
        name: The name to use in messages, and the prefix of its TensorFlow variables.
    """

    name: str

    @property
    def reads_files(self) -> bool:
        """Whether the source reads a file, so that another process can change its value."""

    def current(self) -> float:
        """Returns the current value."""

    def variables(self) -> Any:
        """Returns the manager of the TensorFlow variables. Its `factor()` returns a tensor."""

    def exchange(self, held: list[float] | None, change: Any = None) -> list[float]:
        """Synchronizes the source with its TensorFlow variables.

        Args:
            held: The state in the variables, or None if they do not exist yet. The source loads
                this state if it was restored from a checkpoint.
            change: A function of no arguments that then updates the source. If None, the source
                reads the new records in its file.

        Returns:
            The state to store in the variables.
        """


class Elementwise:
    """The constants and functions that every backend has, under NumPy's names."""

    pi = math.pi
    e = math.e
    inf = math.inf

    exp: Unary
    expm1: Unary
    log: Unary
    log1p: Unary
    log2: Unary
    log10: Unary
    sqrt: Unary
    square: Unary
    power: Binary

    sin: Unary
    cos: Unary
    tan: Unary
    arcsin: Unary
    arccos: Unary
    arctan: Unary
    asin: Unary
    acos: Unary
    atan: Unary
    sinh: Unary
    cosh: Unary
    tanh: Unary

    abs: Unary
    sign: Unary
    floor: Unary
    ceil: Unary
    round: Unary

    minimum: Binary
    maximum: Binary
    where: Callable[[Array, Array, Array], Array]

    isnan: Unary
    isfinite: Unary
    logical_and: Binary
    logical_or: Binary
    logical_not: Unary


FUNCTIONS = tuple(Elementwise.__annotations__)
CONSTANTS = ("pi", "e", "inf")

NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}
"""NumPy's name for each function that the array API standard names differently."""


class Backend(Elementwise):
    """One framework's arithmetic, which a formula receives as `xp`. `backends.get` returns one.

    A step is an integer or a float, and keeps its type until `to_float`, `elapsed` or `gap`
    converts it to a value. A value is a float of the backend's `precision`.

    These functions are elementwise, and behave as in NumPy:

    - `exp`, `expm1`, `log`, `log1p`, `log2`, `log10`, `sqrt`, `square`, `power`
    - `sin`, `cos`, `tan`, `sinh`, `cosh`, `tanh`, and `arcsin`, `arccos`, `arctan`, which are also
      named `asin`, `acos`, `atan`
    - `abs`, `sign`, `floor`, `ceil`, and `round`, which rounds half to even
    - `minimum`, `maximum`, `where`
    - `isnan`, `isfinite`, `logical_and`, `logical_or`, `logical_not`

    Any argument may be a Python number. Outside its domain a function returns NaN or an infinity,
    and does not raise. The constants are `pi`, `e` and `inf`.

    >>> from lingsched import backends
    >>> xp = backends.get("numpy")
    >>> xp.run(lambda xp, step: xp.cos(xp.pi * xp.to_float(step)), [0, 1, 2]).tolist()
    [1.0, -1.0, 1.0]

    A new backend implements `run`, `to_float`, `grid`, `search` and `take`, and `from_host` if it
    overrides `on_host`. The other methods have defaults.

    Args:
        dtype: The name of the result dtype, such as `float32`.
        namespace: The framework's module of elementwise functions. Each function that the subclass
            does not define is taken from this module. A function that is missing from both is
            omitted, so only formulas that use it fail.

    Attributes:
        name: `python`, `numpy`, `tf`, `jax` or `torch`.
        dtype: The name of the result dtype.
        precision: The compute dtype: `float64` if `dtype` has 64 bits, as it always has in Python
            and NumPy, otherwise `float32`.
        given: Overrides for the values of sources. See `giving`.
    """

    name: str

    def __init__(self, dtype: str, namespace: object = None) -> None:
        for name in FUNCTIONS:
            if not hasattr(self, name) and hasattr(namespace, name):
                setattr(self, name, getattr(namespace, name))
        # A library may export a function under either of its two names.
        for alias, name in NUMPY_NAMES.items():
            if hasattr(self, name):
                setattr(self, alias, getattr(self, name))
            elif hasattr(self, alias):
                setattr(self, name, getattr(self, alias))
        self.given: Mapping[Source, Array] = {}
        self.dtype = dtype
        self.precision = "float64" if dtype in ("float64", "int64") else "float32"

    # Every backend implements these.

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        """Evaluates a formula at a user's step.

        Args:
            evaluate: A function of `(xp, step)`, such as a curve's `evaluate`.
            step: A number, or an array of integers or floats. It is cast to a wider dtype first.

        Returns:
            The values, in the shape of `step` and of type `dtype`.

        Raises:
            BackendError: The array contains neither integers nor floats.
        """
        raise NotImplementedError

    def to_float(self, x: Array) -> Array:
        """Casts `x`, a step or any other number, to the compute dtype."""
        raise NotImplementedError

    def grid(self, step: Array) -> Grid:
        """Returns the numbers that the dtype of `step` can represent."""
        raise NotImplementedError

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        """Counts the sorted `edges` that are at or before each `step`."""
        raise NotImplementedError

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        """Returns `numbers[index]` in the dtype of the array `like`, or else the compute dtype."""
        raise NotImplementedError

    def from_host(self, values: Array) -> Array:
        """Converts Python or NumPy `values` to this framework's array type and `dtype`."""
        raise NotImplementedError

    # A backend may override these.

    def to_host(self, step: Any) -> Array | None:
        """Converts this framework's `step` to a NumPy array. Returns None if it is traced."""
        return None

    def on_host(self, step: Array) -> int | None:
        """Returns `step` as an int if Python would evaluate it faster than kernels, else None."""
        return None

    def extent(self, step: Array) -> tuple[float, float]:
        """Returns lower and upper bounds on `step`, so that pieces outside them can be skipped."""
        grid = self.grid(step)
        return grid.lowest, grid.highest

    def gap(self, later: Array, earlier: Array) -> Array:
        """Computes the non-negative `later - earlier` in the step dtype, then casts to float."""
        return self.to_float(later - earlier)

    def clip(self, step: Array, low: Array, high: Array) -> Array:
        """Clamps `step` between the steps `low` and `high`. `high` may be None."""
        if self.grid(step).whole:
            step = self.maximum(step, low)
            return step if high is None else self.minimum(step, high)
        # A tie in `maximum` would halve the gradient.
        step = self.where(step < low, low, step)
        return step if high is None else self.where(step > high, high, step)

    def divide(self, step: Array, period: Fraction) -> tuple[Array, Array]:
        """Divides steps by a period exactly.

        Args:
            step: The steps. If the period is fractional, a float step is rounded down first.
            period: A number of steps, above 0.

        Returns:
            The number of whole periods, as a value, and the remainder, in the dtype of `step`. The
            remainder is in ticks: a step has `period.denominator` ticks, and a period
            `period.numerator`.
        """
        grid = self.grid(step)
        ticks = step
        if period.denominator > 1:
            whole_step = step if grid.whole else self.floor(step)
            ticks = whole_step * period.denominator
        if period.numerator > grid.highest:
            return self.to_float(0), ticks
        length = grid.up(period.numerator)
        remainder = ticks % length
        if grid.whole:
            return self.to_float(ticks // length), remainder
        # The quotient is an integer up to rounding error, so rounding it matches `remainder`.
        return self.to_float(self.floor((ticks - remainder) / length + 0.5)), remainder

    def call(self, function: Unary, step: Array) -> Array:
        """Returns `function(step)` as a float, for a user's function written in this framework."""
        return self.to_float(function(step))

    def call_on_host(self, function: Unary, step: Array) -> Array:
        """Calls `function(step)` on the host. The function maps NumPy steps to float64 values."""
        return self.to_float(function(step))

    def read(self, source: Source) -> Array:
        """Returns the value of `source` at execution time, which may be long after tracing."""
        return self.to_float(source.current())

    # These are derived from the methods above.

    def giving(self, values: Mapping[Source, Array]) -> "Backend":
        """Returns a copy of this backend that reads `values` instead of those sources."""
        backend = copy.copy(self)
        backend.given = values
        return backend

    def elapsed(self, step: Array, knot: float) -> Array:
        """Returns the steps elapsed since `knot`: `max(step - knot, 0)`.

        It subtracts before it rounds. `to_float(step) - knot` rounds first, and float32 cannot
        distinguish consecutive steps beyond 2^24.

        >>> from lingsched import backends
        >>> backends.get("numpy").run(lambda xp, step: xp.elapsed(step, 100), [40, 140]).tolist()
        [0.0, 40.0]

        Args:
            step: The steps, as the formula received them.
            knot: The step to count from, as a Python number. It may be a fraction.

        Returns:
            A value for each step.
        """
        grid = self.grid(step)
        if knot > grid.highest:
            return self.to_float(0)
        first = grid.up(knot)
        since_first = self.gap(self.clip(step, first, None), first)
        knot_to_first = float(first) - knot
        if knot_to_first == 0:
            return since_first
        return self.where(step >= first, since_first + knot_to_first, 0.0)

    def sigmoid(self, x: Array) -> Array:
        """Returns `1 / (1 + exp(-x))` for the float `x`, accurate in both tails."""
        # `exp(-|x|)` cannot overflow. With `abs` instead of `where`, the gradient at 0 would be
        # wrong.
        small = self.exp(self.where(x < 0, x, -x))
        return self.where(x < 0, small, 1.0) / (1 + small)

    def repeated(self, factor: float, count: Array) -> Array:
        """Returns `factor ** count`, for a decay that is applied very many times.

        `power` rounds the factor to float32, and the count multiplies that error: 0.99999 to the
        power of a million comes out 1% too low. This method avoids that error.

        Args:
            factor: A Python number.
            count: A value.

        Returns:
            A value for each count.
        """
        count = self.to_float(count)
        if self.precision == "float64" or not _MIN_SAFE_FLOAT32 < factor < _MAX_SAFE_FLOAT32:
            return self.power(self.to_float(factor), count)
        # The factor is `head * exp(tail)`, and float32 represents `head` exactly. `head` is rounded
        # towards 1, so that both powers move the same way and their product is never `0 * inf`.
        head = FLOAT32.up(factor) if factor < 1 else FLOAT32.down(factor)
        tail = self.log1p(self.to_float((factor - head) / head))
        return self.power(self.to_float(head), count) * self.exp(tail * count)


def step_dtype_error(dtype: object) -> BackendError:
    """Returns the error for an array that contains neither integers nor floats."""
    return BackendError(f"Steps are integers or floats, but these have dtype {dtype}.")
