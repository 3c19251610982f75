"""How a ramp travels between its two values."""

import math
from typing import Literal, NamedTuple

from lingsched.backends import Array, Backend


class Shape(NamedTuple):
    """A ramp's progress, as a function of the share `r` of its steps that have passed.

    Progress is `r` (linear) or `sin^2(r * pi / 2)` (cosine), raised to `power`. With `from_end`,
    the power applies to what is left instead. A geometric ramp is linear in the logarithm.
    """

    kind: Literal["linear", "cosine", "geometric"] = "linear"
    power: float = 1
    from_end: bool = False

    def rise(self, first: float, last: float) -> float:
        """The distance between the two values, worked out ahead in float64."""
        if self.kind == "geometric":
            return math.log(abs(last)) - math.log(abs(first))
        return last - first

    def blend(
        self, xp: Backend, early: Array, near: Array, first: Array, last: Array, rise: Array
    ) -> Array:
        """The value, at the share `near` of the steps from the start if `early`, else the end.

        It is measured from the nearer end, so that a value close to 0 keeps its digits.
        """
        if self.kind == "geometric":
            return xp.where(early, first, last) * xp.exp(xp.where(early, near, -near) * rise)
        if self.kind == "cosine":
            sine = xp.sin(near * (math.pi / 2))
            near = sine * sine
        if self.power != 1:
            early, near = self._raise(xp, early, near)
        change = rise * near
        return xp.where(early, first + change, last - change)

    def _raise(self, xp: Backend, early: Array, near: Array) -> tuple[Array, Array]:
        log_near = xp.where(near > 0, xp.log(xp.maximum(near, 1e-30)), -1e30)
        log_far = xp.log1p(-near)
        logs = (log_far, log_near) if self.from_end else (log_near, log_far)
        exponent = xp.where(early, *logs) * self.power
        raised, rest = xp.exp(exponent), -xp.expm1(exponent)
        done, left = (rest, raised) if self.from_end else (raised, rest)
        return done < left, xp.where(done < left, done, left)


LINEAR = Shape("linear")
COSINE = Shape("cosine")
GEOMETRIC = Shape("geometric")
