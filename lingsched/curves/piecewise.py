"""Ramps, switches and shifts. However they nest, they flatten into one list of pieces."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from lingsched.backends import Array, Backend
from lingsched.curves.base import Breakpoint, Constant, Curve, Part, Role
from lingsched.curves.lookup import Lookup, Slope
from lingsched.curves.shapes import LINEAR, Shape


class PiecewiseCurve(Curve):
    """A node that is evaluated as a flat list of pieces."""

    def pieces(self) -> Iterable[Part]:
        """Flattens the node into parts that cover all steps in order, and have no offsets."""
        raise NotImplementedError

    @cached_property
    def _lookup(self) -> Lookup:
        pieces = list(self.pieces())
        return Lookup([piece.start for piece in pieces[1:]], [piece.curve for piece in pieces])

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return self._lookup.evaluate(xp, step, step)


def flatten(curve: Curve, start: float, stop: float) -> Iterator[Part]:
    """Yields the pieces of any curve, clipped to the steps from `start` until `stop`."""
    pieces = curve.pieces() if isinstance(curve, PiecewiseCurve) else [Part(curve)]
    for piece in pieces:
        cut = Part(piece.curve, max(start, piece.start), min(stop, piece.stop))
        if cut.start < cut.stop:
            yield cut


@dataclass(frozen=True, eq=False)
class Ramp(PiecewiseCurve):
    """Goes from one point to another, and holds their values before and after.

    >>> from lingsched import backends
    >>> decay = Ramp((100, 1), (200, 0))
    >>> backends.get("numpy").run(decay.evaluate, [0, 175, 300]).tolist()
    [1.0, 0.25, 0.0]

    Attributes:
        start: The first point, as `(step, value)`.
        end: The last point. If its step is that of `start`, the value jumps there.
        shape: The shape of the interpolation.
        end_field: The Params field that sets the step of `end`, for use in messages.
        start_field: The field that sets the step of `start`, if it is a different one.
        start_role: What happens at `start`.
        decay_fields: For a ramp that is meant to be a decay, the fields that set its two values.
            Any other ramp is a warm-up if it rises, and a decay if it falls.

    Raises:
        OverflowError: One of the numbers is too large for a float.
        FloatingPointError: The shape is geometric, and just one of the values is 0.
    """

    start: tuple[float, float]
    end: tuple[float, float]
    shape: Shape = LINEAR
    end_field: str = ""
    start_field: str = ""
    start_role: Role = Role.START
    decay_fields: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        # A product of valid fields may overflow, or underflow to 0. Fail now rather than mid-run.
        _, first = map(float, self.start)
        _, last = map(float, self.end)
        if self.shape.kind == "geometric" and (first == 0) != (last == 0):
            raise FloatingPointError("a geometric ramp cannot begin or end on 0")

    def pieces(self) -> Iterator[Part]:
        start, first = self.start
        end, last = self.end
        yield Part(Constant(first), stop=start)
        if start < end:
            if first == last:
                yield Part(Constant(first), start, end)
            else:
                yield Part(Slope(start, end, first, last, self.shape), start, end)
        yield Part(Constant(last), start=end)

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        first_step, first = self.start
        last_step, last = self.end
        if first == last:
            return
        if first_step == last_step:
            yield Breakpoint(last_step, self.end_field, Role.SEAM)
            return
        yield Breakpoint(first_step, self.start_field or self.end_field, self.start_role)
        is_warmup = last > first and self.decay_fields is None
        yield Breakpoint(
            last_step, self.end_field, Role.WARMUP_END if is_warmup else Role.DECAY_END
        )


@dataclass(frozen=True, eq=False)
class Switch(PiecewiseCurve):
    """One curve after another. Each receives the same step: use `Shift` to count from a boundary.

    >>> from lingsched import backends
    >>> decay = Shift(Ramp((0, 1), (10, 0)), by=100)
    >>> both = Switch([100], [Constant(2), decay])
    >>> backends.get("numpy").run(both.evaluate, [99, 100, 105]).tolist()
    [2.0, 1.0, 0.5]

    Attributes:
        boundaries: The steps at which the next curve takes over, in order.
        curves: One more than there are boundaries.
        field: The Params field that sets each boundary. The boundary's index replaces any `{}`.
        role: What happens at the boundaries.
        listed: Whether the user listed the parts, and so could remove one that never applies.
        may_be_empty: Whether an empty part is intentional, as the way to disable that part.
    """

    boundaries: Sequence[float]
    curves: Sequence[Curve]
    field: str = "boundaries[{}]"
    role: Role = Role.SEAM
    listed: bool = True
    may_be_empty: bool = False

    @property
    def children(self) -> Sequence[Curve]:
        return self.curves

    def parts(self, start: float = 0, stop: float = 0, repeats: int = 0) -> list[Part]:
        spans = pairwise([-math.inf, *self.boundaries, math.inf])
        return [
            Part(curve, begin, end) for curve, (begin, end) in zip(self.curves, spans, strict=True)
        ]

    def pieces(self) -> Iterator[Part]:
        for part in self.parts():
            yield from flatten(part.curve, part.start, part.stop)

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for index, step in enumerate(self.boundaries):
            yield Breakpoint(step, self.field.format(index), self.role)


def table(boundaries: Sequence[float], values: Sequence[float]) -> Switch:
    """Returns a piecewise constant curve.

    >>> from lingsched import backends
    >>> backends.get("numpy").run(table([100], [1, 0.1]).evaluate, [99, 100]).tolist()
    [1.0, 0.1]

    Args:
        boundaries: The steps at which the next value takes over, in order.
        values: One more than there are boundaries.

    Returns:
        A `Switch` of constants, labelled `values[0]`, `values[1]` and so on.
    """
    constants = [Constant(value).within(f"values[{index}]") for index, value in enumerate(values)]
    return Switch(boundaries, constants)


@dataclass(frozen=True, eq=False)
class Shift(PiecewiseCurve):
    """A curve that begins later. Until then it holds the value of its step 0.

    Attributes:
        curve: The curve, which sees `max(step - by, 0)`.
        by: The step that becomes its step 0.
    """

    curve: Curve
    by: int

    @property
    def children(self) -> Sequence[Curve]:
        return (self.curve,)

    def parts(self, start: float, stop: float, repeats: int) -> list[Part]:
        return [Part(self.curve, offset=self.by)]

    def pieces(self) -> Iterator[Part]:
        for piece in flatten(self.curve, 0, math.inf):
            # The first piece also covers all the steps before the shift.
            start = -math.inf if piece.start == 0 else piece.start + self.by
            yield Part(self._shift_piece(piece), start, piece.stop + self.by)

    def _shift_piece(self, piece: Part) -> Curve:
        """Returns a piece's curve, delayed by `by` steps. Constants and slopes keep their type."""
        curve = piece.curve
        if isinstance(curve, Constant):
            return curve
        # The first piece must be constant before the shift. A slope that begins at 0 already is.
        if isinstance(curve, Slope) and (piece.start > 0 or curve.start == 0):
            start = curve.start + self.by
            end = curve.end + self.by
            return Slope(start, end, curve.first, curve.last, curve.shape)
        return _Since(curve, self.by)


@dataclass(frozen=True, eq=False)
class _Since(Curve):
    """A shifted piece, for curves that cannot fold the shift into their constants."""

    curve: Curve
    by: int

    def evaluate(self, xp: Backend, step: Array) -> Array:
        grid = xp.grid(step)
        origin = grid.up(self.by)
        since = xp.clip(step, origin, None) - origin
        if not grid.whole and origin != self.by:
            since = since + (origin - self.by)  # A float32 cannot represent `by` exactly.
        return self.curve.evaluate(xp, since)
