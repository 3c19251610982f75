"""The values that a step's dtype can represent, and how to round a knot to one of them."""

import math
import struct
from collections.abc import Callable
from typing import Any


class Grid:
    """The steps that a dtype can represent. `Backend.grid` returns the grid of an array.

    A knot is a step at which a curve changes. It may be a fraction, or too large for the dtype, so
    it is rounded to the grid in Python before it is combined with an array of steps.

    This base class contains every real number. It is used for Python's own numbers, which compare
    exactly, and float64, which does in practice.

    Attributes:
        whole: Whether the grid contains only integers.
        lowest: The minimum step.
        highest: The maximum step.
    """

    whole = False
    lowest: float = -math.inf
    highest: float = math.inf

    def up(self, knot: float) -> Any:
        """Returns the first step at or after `knot`, as a constant of the step's dtype."""
        return knot

    def down(self, knot: float) -> Any:
        """Returns the last step at or before `knot`."""
        return knot


class Integers(Grid):
    """Integer steps in a range. A knot outside the range is clamped."""

    whole = True

    def __init__(self, lowest: int, highest: int, constant: Callable[[int], Any] = int) -> None:
        self.lowest = lowest
        self.highest = highest
        self._constant = constant

    def up(self, knot: float) -> Any:
        return self._constant(math.ceil(min(max(knot, self.lowest), self.highest)))

    def down(self, knot: float) -> Any:
        return self._constant(math.floor(min(max(knot, self.lowest), self.highest)))


class _Float32(Grid):
    """The float32 numbers, found with `struct` to avoid importing NumPy."""

    def up(self, knot: float) -> float:
        packed = struct.pack("f", knot)
        nearest: float = struct.unpack("f", packed)[0]
        if nearest >= knot:
            return nearest
        # Adding 1 to a float's bit pattern gives the next float away from 0.
        bits = struct.unpack("I", packed)[0]
        bits += 1 if knot > 0 else -1
        return float(struct.unpack("f", struct.pack("I", bits))[0])

    def down(self, knot: float) -> float:
        return -self.up(-knot)


REAL = Grid()
FLOAT32 = _Float32()
INT64 = Integers(-(2**63), 2**63 - 1)
