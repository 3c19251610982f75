"""The array interface that formulas are written against."""

import copy
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Protocol, TypeAlias

from lingsched.backends.elementwise import FUNCTIONS, NUMPY_NAMES, Elementwise, Unary
from lingsched.backends.elementwise import Array as Array
from lingsched.backends.grid import FLOAT32, Grid
from lingsched.errors import BackendError

Evaluate: TypeAlias = Callable[["Backend", Array], Array]
"""A function of `(xp, step)`, such as a curve's `evaluate`."""

# Between these a float32 has all its digits, with room to spare on both sides.
_SAFE_LOW, _SAFE_HIGH = 1e-30, 1e30


class Source(Protocol):
    """A number that changes as a run goes on, with state that a checkpoint must hold.

    The factor of a schedule that follows a dev metric is one. `curves.Live` reads it.

    Attributes:
        name: What its TensorFlow variables, and messages about it, are named after.
    """

    name: str

    @property
    def reads_files(self) -> bool:
        """Whether it follows a file, and so can change without a call from this process."""

    def current(self) -> float:
        """The number now."""

    def variables(self) -> Any:
        """What keeps the state in TensorFlow variables. Its `factor()` is the number's tensor."""

    def exchange(self, held: list[float] | None, change: Any = None) -> list[float]:
        """Brings the source and its TensorFlow variables into agreement.

        Args:
            held: The state that the variables hold, or None if they do not exist yet. The source
                adopts it if it was restored from a checkpoint.
            change: A function of no arguments that then updates the source. With None, the source
                reads what is new in its file.

        Returns:
            The state to store in the variables.
        """


class Backend(Elementwise):
    """One framework's arithmetic, which a formula receives as `xp`. `backends.get` gives one.

    A step is an integer or a float, and stays so until `to_float`, `elapsed` or `gap` turns it
    into a value. A value is a float of the backend's `precision`.

    These work on each number of an array, and mean what NumPy's functions do:

    - `exp`, `expm1`, `log`, `log1p`, `log2`, `log10`, `sqrt`, `square`, `power`
    - `sin`, `cos`, `tan`, `sinh`, `cosh`, `tanh`, and `arcsin`, `arccos`, `arctan`, which are also
      named `asin`, `acos`, `atan`
    - `abs`, `sign`, `floor`, `ceil`, and `round`, which takes a half to the even neighbour
    - `minimum`, `maximum`, `where`
    - `isnan`, `isfinite`, `logical_and`, `logical_or`, `logical_not`

    Any argument may be a Python number. Outside its domain a function gives NaN or an infinity,
    and does not raise. The constants are `pi`, `e` and `inf`.

    >>> from lingsched import backends
    >>> xp = backends.get("numpy")
    >>> xp.run(lambda xp, step: xp.cos(xp.pi * xp.to_float(step)), [0, 1, 2]).tolist()
    [1.0, -1.0, 1.0]

    The backend of a new framework writes `run`, `to_float`, `grid`, `search` and `take`, and
    `from_host` if it overrides `on_host`. The other methods have defaults.

    Args:
        dtype: The name of the type of the results, such as `float32`.
        namespace: The framework's module of elementwise functions. Each function that the subclass
            does not define is taken from it. One that is in neither is left out, so that only the
            formulas which use it fail.

    Attributes:
        name: `python`, `numpy`, `tf`, `jax` or `torch`.
        dtype: The name of the type of the results.
        precision: The type that values are computed in: `float64` if `dtype` has 64 bits, as it
            always has in Python and NumPy, and else `float32`.
        given: The values that stand in for those of sources. See `giving`.
    """

    name: str

    def __init__(self, dtype: str, namespace: object = None) -> None:
        for name in FUNCTIONS:
            if not hasattr(self, name) and hasattr(namespace, name):
                setattr(self, name, getattr(namespace, name))
        # A library may know a function by either of its two names.
        for alias, name in NUMPY_NAMES.items():
            if hasattr(self, name):
                setattr(self, alias, getattr(self, name))
            elif hasattr(self, alias):
                setattr(self, name, getattr(self, alias))
        self.given: Mapping[Source, Array] = {}
        self.dtype = dtype
        self.precision = "float64" if dtype in ("float64", "int64") else "float32"

    # What each framework provides.

    def run(self, evaluate: Evaluate, step: Any) -> Array:
        """Evaluates a formula at a user's step.

        Args:
            evaluate: A function of `(xp, step)`, such as a curve's `evaluate`.
            step: A number, or an array of integers or floats. It is widened first.

        Returns:
            The values, in the shape of `step` and of type `dtype`.

        Raises:
            BackendError: The array holds neither integers nor floats.
        """
        raise NotImplementedError

    def to_float(self, x: Array) -> Array:
        """`x`, which is a step or any other number, as a value."""
        raise NotImplementedError

    def grid(self, step: Array) -> Grid:
        """The numbers that the dtype of `step` can hold."""
        raise NotImplementedError

    def search(self, edges: Sequence[Any], step: Array) -> Array:
        """How many of the sorted `edges` are at or before each `step`."""
        raise NotImplementedError

    def take(self, numbers: Sequence[Any], index: Array, like: Array = None) -> Array:
        """`numbers[index]`, as values, or else in the dtype of the array `like`."""
        raise NotImplementedError

    def from_host(self, values: Array) -> Array:
        """`values`, which Python or NumPy computed, as this framework's array of type `dtype`."""
        raise NotImplementedError

    # What a framework may do better.

    def to_host(self, step: Any) -> Array | None:
        """This framework's `step` as a NumPy array, or None if it is traced and has no value."""
        return None

    def on_host(self, step: Array) -> int | None:
        """`step` as a Python int if evaluating it in Python beats running kernels, else None."""
        return None

    def extent(self, step: Array) -> tuple[float, float]:
        """A lower and an upper bound on `step`, so that parts outside them can be left out."""
        grid = self.grid(step)
        return grid.lowest, grid.highest

    def gap(self, later: Array, earlier: Array) -> Array:
        """`later - earlier`, which is not negative, subtracted as steps and then made a value."""
        return self.to_float(later - earlier)

    def clip(self, step: Array, low: Array, high: Array) -> Array:
        """`step`, held between the steps `low` and `high`. `high` may be None."""
        if self.grid(step).whole:
            step = self.maximum(step, low)
            return step if high is None else self.minimum(step, high)
        # A tie in `maximum` would halve the gradient.
        step = self.where(step < low, low, step)
        return step if high is None else self.where(step > high, high, step)

    def divide(self, step: Array, period: Fraction) -> tuple[Array, Array]:
        """Divides steps by a period exactly.

        Args:
            step: The steps. If the period is not whole, a float step is rounded down first.
            period: A number of steps, above 0.

        Returns:
            The number of whole periods, as a value, and the rest, in the dtype of `step`. The rest
            counts ticks: a step has `period.denominator` ticks, and a period `period.numerator`.
        """
        grid = self.grid(step)
        ticks = step
        if period.denominator > 1:
            whole_step = step if grid.whole else self.floor(step)
            ticks = whole_step * period.denominator
        if period.numerator > grid.highest:
            return self.to_float(0), ticks
        length = grid.up(period.numerator)
        rest = ticks % length
        if grid.whole:
            return self.to_float(ticks // length), rest
        # The quotient is whole but for rounding, so the nearest whole number agrees with `rest`.
        return self.to_float(self.floor((ticks - rest) / length + 0.5)), rest

    def call(self, function: Unary, step: Array) -> Array:
        """`function(step)` as a value, for a user's function that is written in this framework."""
        return self.to_float(function(step))

    def call_on_host(self, function: Unary, step: Array) -> Array:
        """`function(step)` as a value, for a function from NumPy steps to float64 values."""
        return self.to_float(function(step))

    def read(self, source: Source) -> Array:
        """The number of `source` when the code runs, which may be long after it is traced."""
        return self.to_float(source.current())

    # What follows from the above.

    def giving(self, values: Mapping[Source, Array]) -> "Backend":
        """A copy of this backend, in which each source in `values` has the value given there."""
        twin = copy.copy(self)
        twin.given = values
        return twin

    def elapsed(self, step: Array, knot: float) -> Array:
        """The steps since a given one, `max(step - knot, 0)`.

        It subtracts before it rounds. `to_float(step) - knot` rounds first, and float32 cannot
        tell one step from the next beyond 2^24.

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
        """`1 / (1 + exp(-x))` of the value `x`, accurate in both tails."""
        # `exp(-|x|)` cannot overflow. With `abs` for `where`, the gradient at 0 would be wrong.
        small = self.exp(self.where(x < 0, x, -x))
        return self.where(x < 0, small, 1.0) / (1 + small)

    def repeated(self, factor: float, count: Array) -> Array:
        """`factor ** count`, for a decay that is applied very many times.

        `power` rounds the factor to float32, and the count multiplies that error: 0.99999 to the
        power of a million comes out 1% too low. This does not.

        Args:
            factor: A Python number.
            count: A value.

        Returns:
            A value for each count.
        """
        count = self.to_float(count)
        if self.precision == "float64" or not _SAFE_LOW < factor < _SAFE_HIGH:
            return self.power(self.to_float(factor), count)
        # The factor is `head * exp(tail)`, and float32 holds `head` exactly. It is rounded towards
        # 1, so that both powers move the same way and their product is never `0 * inf`.
        head = FLOAT32.up(factor) if factor < 1 else FLOAT32.down(factor)
        tail = self.log1p(self.to_float((factor - head) / head))
        return self.power(self.to_float(head), count) * self.exp(tail * count)


def not_a_step(dtype: object) -> BackendError:
    """The error for an array that holds neither integers nor floats."""
    return BackendError(f"Steps are integers or floats, but these have dtype {dtype}.")
