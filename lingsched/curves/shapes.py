"""How a ramp interpolates between its two values."""

import math
from typing import Literal, NamedTuple

from lingsched.backends import Array, Backend

# Substitutes that keep 0 and infinity out of a logarithm, and so NaN out of its gradient.
_NEARLY_ZERO = 1e-30
_LOG_OF_ZERO = -1e30


class Shape(NamedTuple):
    """How a ramp gets from its first value to its last, such as `LINEAR` or `COSINE`.

    If `r` is the fraction of the ramp's steps that have passed, its progress is:

    - `linear`: `r`
    - `cosine`: `sin^2(r * pi / 2)`, which is half a wave of a cosine
    - `geometric`: `r` of the way between the logarithms of the two values

    >>> from lingsched import backends, curves
    >>> quadratic = curves.Ramp((0, 0), (100, 1), Shape("linear", power=2))
    >>> round(backends.get("python").run(quadratic.evaluate, 50), 9)
    0.25

    Attributes:
        kind: One of the three above.
        power: The exponent applied to the progress. A geometric ramp ignores it.
        from_end: Whether the exponent applies to the remaining fraction instead.
    """

    kind: Literal["linear", "cosine", "geometric"] = "linear"
    power: float = 1
    from_end: bool = False

    def rise(self, first: float, last: float) -> float:
        """Returns the change from `first` to `last`, in log space if the shape is geometric."""
        if self.kind == "geometric":
            return math.log(abs(last)) - math.log(abs(first))
        return last - first

    def blend(
        self, xp: Backend, early: Array, near: Array, first: Array, last: Array, rise: Array
    ) -> Array:
        """Interpolates from the ramp's nearer end, to preserve the precision of values near 0.

        Args:
            xp: The backend to compute with.
            early: Whether the step is nearer to the start than to the end.
            near: The fraction of the ramp's steps that lie between the step and that nearer end.
            first: The value at the start.
            last: The value at the end.
            rise: `rise(first, last)`, precomputed in float64.

        Returns:
            The value at the step.
        """
        if self.kind == "geometric":
            return xp.where(early, first, last) * xp.exp(xp.where(early, near, -near) * rise)
        if self.kind == "cosine":
            # This equals `(1 - cos(near * pi)) / 2`, in which the subtraction would cancel.
            sine = xp.sin(near * (math.pi / 2))
            near = sine * sine
        if self.power != 1:
            early, near = self._apply_power(xp, early, near)
        change = rise * near
        return xp.where(early, first + change, last - change)

    def _apply_power(self, xp: Backend, early: Array, near: Array) -> tuple[Array, Array]:
        """Returns `early` and `near` after the power, which may change which end is nearer."""
        # In log space, both `x ** power` and `1 - x ** power` keep full precision.
        log_near = xp.where(near > 0, xp.log(xp.maximum(near, _NEARLY_ZERO)), _LOG_OF_ZERO)
        log_far = xp.log1p(-near)
        if self.from_end:
            log_left = xp.where(early, log_far, log_near) * self.power
            left = xp.exp(log_left)
            done = -xp.expm1(log_left)
        else:
            log_done = xp.where(early, log_near, log_far) * self.power
            done = xp.exp(log_done)
            left = -xp.expm1(log_done)
        early = done < left
        return early, xp.where(early, done, left)


LINEAR = Shape("linear")
"""A straight line."""
COSINE = Shape("cosine")
"""Half a cosine wave."""
GEOMETRIC = Shape("geometric")
"""The same factor each step."""
