"""The values that a step's dtype can hold, and how a knot maps onto them."""

import math
import struct
from collections.abc import Callable
from typing import Any


class Grid:
    """The steps that a dtype can hold. `Backend.grid` gives the one for an array.

    A knot is a step at which a curve changes. It may be a fraction, or too large for the dtype, so
    it is moved onto the grid in Python before it meets an array of steps.

    This base class holds every real number. It serves Python's own numbers, which compare exactly,
    and float64, which does in practice.

    Attributes:
        whole: Whether it holds only integers.
        lowest: The least step that it holds.
        highest: The greatest.
    """

    whole = False
    lowest: float = -math.inf
    highest: float = math.inf

    def up(self, knot: float) -> Any:
        """The first step at or after `knot`, as a constant that the step's dtype accepts."""
        return knot

    def down(self, knot: float) -> Any:
        """The last step at or before `knot`."""
        return knot


class Integers(Grid):
    """Whole steps in a range. A knot outside it maps to the nearer end."""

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
    """The float32 numbers, found with `struct` so that NumPy need not be loaded."""

    def up(self, knot: float) -> float:
        packed = struct.pack("f", knot)
        nearest: float = struct.unpack("f", packed)[0]
        if nearest >= knot:
            return nearest
        # Read as an integer, the bits of a float count away from 0, one float at a time.
        bits = struct.unpack("I", packed)[0]
        bits += 1 if knot > 0 else -1
        return float(struct.unpack("f", struct.pack("I", bits))[0])

    def down(self, knot: float) -> float:
        return -self.up(-knot)


REAL = Grid()
FLOAT32 = _Float32()
INT64 = Integers(-(2**63), 2**63 - 1)
