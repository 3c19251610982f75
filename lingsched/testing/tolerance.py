"""Finds and describes the steps at which values differ by more than a tolerance."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lingsched.analysis.frameworks import NEGLIGIBLE, relative_spread
from lingsched.curves import Curve
from lingsched.plan.sampling import Mask, StepArray, Values, max_abs


@dataclass(frozen=True)
class Tolerance:
    """How far apart the values of a curve may be. Values match if they are within either bound.

    Attributes:
        curve: The curve. Where a ramp crosses zero, `rtol` is relative to the ramp's larger end.
        rtol: The bound relative to the value.
        atol: The absolute bound.
    """

    curve: Curve
    rtol: float
    atol: float

    def exceeded(self, steps: StepArray, *rows: Values) -> Mask:
        """Returns, for each step, whether any two of the rows are too far apart."""
        table = np.stack(rows)
        with np.errstate(all="ignore"):
            is_near = np.ptp(table, axis=0) <= self.atol
        spread = relative_spread(self.curve, steps, table, negligible=0)
        return np.asarray((spread > self.rtol) & ~is_near)

    def describe_mismatch(self, steps: StepArray, results: Mapping[str, Values]) -> str | None:
        """Describes the first and the largest mismatch, or returns None if there is no mismatch."""
        mismatches = np.flatnonzero(self.exceeded(steps, *results.values()))
        if len(mismatches) == 0:
            return None
        names = list(results)
        table = np.stack(list(results.values()))

        def describe_step(column: int) -> str:
            # A sort puts a NaN last, so that it is one of the two.
            order = np.argsort(table[:, column], kind="stable")
            pair = sorted([order[0], order[-1]])
            both = " and ".join(f"{names[row]} gives {table[row, column]:.9g}" for row in pair)
            return f"step {steps[column]:,}, {both}"

        with np.errstate(all="ignore"):
            # In float32, gaps that differ only by noise tie, and `argmax` picks the first.
            gaps = np.ptp(table[:, mismatches], axis=0).astype(np.float32)
        largest = mismatches[np.argmax(gaps)]
        lines = [f"at {describe_step(mismatches[0])}."]
        if largest != mismatches[0]:
            lines.append(f"The largest gap: at {describe_step(largest)}.")
        lines.append(
            f"They differ at {len(mismatches):,} of {len(steps):,} steps compared "
            f"(rtol={self.rtol:.2g}, atol={self.atol:.2g})."
        )
        return "\n".join(lines)


def default_atol(values: Values) -> float:
    """Returns the magnitude that counts as 0. It is smaller if all of the values are small."""
    return NEGLIGIBLE * min(1.0, max_abs(values))


def float32_error(values: Values) -> float:
    """Returns the error of a textbook formula in float32, as large near 0 as at the peak.

    A sum such as `1 + cos(x)` rounds to the size of its terms, however small the result is.
    """
    return 4 * float(np.finfo(np.float32).eps) * max_abs(values)
