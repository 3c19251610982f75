"""A plan's curve as other libraries compute it after its end, where a cosine climbs again."""

from dataclasses import dataclass

from lingsched import curves
from lingsched.analysis.auditing.fitting import Fit
from lingsched.backends import Array, Backend
from lingsched.plan import sampling


@dataclass(frozen=True, eq=False)
class _Swinging(curves.Curve):
    """A curve that runs to and fro between `start` and `end`, once it has reached `end`."""

    curve: curves.Curve
    start: float
    end: float

    def evaluate(self, xp: Backend, step: Array) -> Array:
        # An audit evaluates only in NumPy, so plain operators will do.
        length = self.end - self.start
        before_end = abs((step - self.start) % (2 * length) - length)
        return self.curve.evaluate(xp, xp.where(step > self.end, self.end - before_end, step))


def continued(fit: Fit) -> Fit | None:
    """The log held against a curve whose last decay swings back. None if it has no such decay."""
    marks = list(fit.curve.breakpoints(sampling.horizon(fit.curve, None)))
    ends = [mark.step for mark in marks if mark.role is curves.Role.DECAY_END]
    if not ends:
        return None
    end = max(ends)
    start = max((mark.step for mark in marks if mark.step < end), default=0)
    return fit.against(_Swinging(fit.curve, start, end)) if start < end else None
