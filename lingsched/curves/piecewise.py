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


class _Piecewise(Curve):
    def pieces(self) -> Iterable[Part]:
        """Simple curves that cover all steps in order, with no offsets."""
        raise NotImplementedError

    @cached_property
    def _lookup(self) -> Lookup:
        pieces = list(self.pieces())
        return Lookup([piece.start for piece in pieces[1:]], [piece.curve for piece in pieces])

    def evaluate(self, xp: Backend, step: Array) -> Array:
        return self._lookup.evaluate(xp, step, step)


def _pieces(curve: Curve, start: float, stop: float) -> Iterator[Part]:
    """The pieces of any curve between two steps."""
    for piece in curve.pieces() if isinstance(curve, _Piecewise) else [Part(curve)]:
        if max(start, piece.start) < min(stop, piece.stop):
            yield Part(piece.curve, max(start, piece.start), min(stop, piece.stop))


@dataclass(frozen=True, eq=False)
class Ramp(_Piecewise):
    """Goes from the point `start` to the point `end`, and holds their values outside.

    Points are `(step, value)`. With equal steps it is a jump. The fields name the two steps.
    """

    start: tuple[float, float]
    end: tuple[float, float]
    shape: Shape = LINEAR
    end_field: str = ""
    start_field: str = ""

    def __post_init__(self) -> None:
        """Products of valid fields may be beyond a float. That must show now, not in mid-run."""
        _, first, _, last = map(float, (*self.start, *self.end))
        if self.shape.kind == "geometric" and (first == 0) != (last == 0):
            raise FloatingPointError("a geometric ramp cannot begin or end on 0")

    def pieces(self) -> Iterator[Part]:
        (start, first), (end, last) = self.start, self.end
        yield Part(Constant(first), stop=start)
        if start < end:
            inside = (
                Constant(first) if first == last else Slope(start, end, first, last, self.shape)
            )
            yield Part(inside, start, end)
        yield Part(Constant(last), start=end)

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        first, last = self.start[1], self.end[1]
        if first == last:
            return
        if self.start[0] == self.end[0]:
            yield Breakpoint(self.end[0], self.end_field, Role.SEAM)
            return
        yield Breakpoint(self.start[0], self.start_field or self.end_field, Role.START)
        role = Role.WARMUP_END if last > first else Role.DECAY_END
        yield Breakpoint(self.end[0], self.end_field, role)


@dataclass(frozen=True, eq=False)
class Switch(_Piecewise):
    """`curves[i]` once `i` of the sorted `boundaries` are reached. The step is not shifted.

    `field` names each boundary, with its index in place of any `{}`.
    """

    boundaries: Sequence[float]
    curves: Sequence[Curve]
    field: str = "boundaries[{}]"
    role: Role = Role.SEAM

    @property
    def children(self) -> Sequence[Curve]:
        return self.curves

    def parts(self, start: float = 0, stop: float = 0, repeats: int = 0) -> list[Part]:
        spans = pairwise([-math.inf, *self.boundaries, math.inf])
        return [Part(curve, *span) for curve, span in zip(self.curves, spans, strict=True)]

    def pieces(self) -> Iterator[Part]:
        for part in self.parts():
            yield from _pieces(part.curve, part.start, part.stop)

    def marks(self, start: float, stop: float, repeats: int) -> Iterator[Breakpoint]:
        for index, step in enumerate(self.boundaries):
            yield Breakpoint(step, self.field.format(index), self.role)


def table(boundaries: Sequence[float], values: Sequence[float]) -> Switch:
    """`values[i]` once `i` of the boundaries are reached."""
    return Switch(boundaries, [Constant(v).within(f"values[{i}]") for i, v in enumerate(values)])


@dataclass(frozen=True, eq=False)
class Shift(_Piecewise):
    """`curve` at the number of steps since `by`, which is never below 0."""

    curve: Curve
    by: int

    @property
    def children(self) -> Sequence[Curve]:
        return (self.curve,)

    def parts(self, start: float, stop: float, repeats: int) -> list[Part]:
        return [Part(self.curve, offset=self.by)]

    def pieces(self) -> Iterator[Part]:
        by = self.by
        for index, (curve, start, stop, _) in enumerate(_pieces(self.curve, 0, math.inf)):
            if isinstance(curve, Slope) and (index or curve.start == 0):
                moved: Curve = Slope(
                    curve.start + by, curve.end + by, curve.first, curve.last, curve.shape
                )
            else:
                moved = curve if isinstance(curve, Constant) else _Since(curve, by)
            yield Part(moved, start + by if index else -math.inf, stop + by)


@dataclass(frozen=True, eq=False)
class _Since(Curve):
    """A shift of a piece whose own numbers cannot be moved."""

    curve: Curve
    by: int

    def evaluate(self, xp: Backend, step: Array) -> Array:
        grid = xp.grid(step)
        origin = grid.up(self.by)
        since = xp.clip(step, origin, None) - origin
        lead = 0 if grid.whole else origin - self.by
        return self.curve.evaluate(xp, since + lead if lead else since)
