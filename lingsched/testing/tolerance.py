"""Where values differ by more than is allowed, and a description of that."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lingsched.analysis.equality import NEGLIGIBLE, relative_spread
from lingsched.curves import Curve
from lingsched.plan.sampling import Mask, StepArray, Values


@dataclass(frozen=True)
class Tolerance:
    """How far apart the values of a curve may be. Either bound is enough.

    Attributes:
        curve: What is evaluated. Where it crosses zero, `rtol` is of the ramp's larger end.
        rtol: The bound relative to the value.
        atol: The absolute bound.
    """

    curve: Curve
    rtol: float
    atol: float

    def exceeded(self, steps: StepArray, *rows: Values) -> Mask:
        """For each step, whether any two of the rows are too far apart."""
        table = np.stack(rows)
        with np.errstate(all="ignore"):
            is_near = np.ptp(table, axis=0) <= self.atol
        spread = relative_spread(self.curve, steps, table, negligible=0)
        return np.asarray((spread > self.rtol) & ~is_near)

    def difference(self, steps: StepArray, results: Mapping[str, Values]) -> str | None:
        """Names the first step that is out of bounds and the furthest, if there is one."""
        wrong = np.flatnonzero(self.exceeded(steps, *results.values()))
        if len(wrong) == 0:
            return None
        names = list(results)
        table = np.stack(list(results.values()))

        def at(column: int) -> str:
            # A sort puts a NaN last, so that it is one of the two.
            order = np.argsort(table[:, column], kind="stable")
            pair = sorted([order[0], order[-1]])
            both = " and ".join(f"{names[row]} gives {table[row, column]:.9g}" for row in pair)
            return f"step {steps[column]:,}, {both}"

        with np.errstate(all="ignore"):
            # Rounding makes gaps that differ only by noise tie, and the first of those is taken.
            gaps = np.ptp(table[:, wrong], axis=0).astype(np.float32)
        furthest = wrong[np.argmax(gaps)]
        lines = [f"at {at(wrong[0])}."]
        if furthest != wrong[0]:
            lines.append(f"The widest gap: at {at(furthest)}.")
        lines.append(
            f"They differ at {len(wrong):,} of {len(steps):,} steps compared "
            f"(rtol={self.rtol:.2g}, atol={self.atol:.2g})."
        )
        return "\n".join(lines)


def peak(values: Values) -> float:
    """The largest size of any finite value."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def default_atol(values: Values) -> float:
    """What is too small to tell from 0. It shrinks with a schedule whose values are all small."""
    return NEGLIGIBLE * min(1.0, peak(values))


def float32_rounding(values: Values) -> float:
    """The error of a textbook formula in float32, which is as large near 0 as at the peak.

    A sum such as `1 + cos(x)` rounds to the size of its terms, however small the result is.
    """
    return 4 * float(np.finfo(np.float32).eps) * peak(values)
