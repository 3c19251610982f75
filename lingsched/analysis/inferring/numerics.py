"""Numerical primitives whose results do not depend on the CPU.

BLAS kernels and NumPy's SIMD functions differ in the last bits from one CPU to the next. Such noise
must not break a tie, and an ill-conditioned fit must not amplify it.
"""

import math

import numpy as np

from lingsched.plan.round_numbers import nearest
from lingsched.plan.sampling import Values

_RELIABLE_DIGITS = 10
_TIE_RTOL = 1e-6
_MIN_COLUMN_NORM = 1e-5
"""As a fraction of the largest. Scaling a weaker column up to 1 would scale up its noise too."""

_MIN_SINGULAR_VALUE = 1e-7


def denoise(value: float, scale: float = 0) -> float:
    """Rounds away the digits of a fitted value that may differ between CPUs.

    A value below `scale` keeps only as many decimals as `scale` would, so noise around 0 becomes 0.
    """
    if abs(value) < scale:
        decimals = _RELIABLE_DIGITS - 1 - math.floor(math.log10(scale))
        return round(float(value), decimals) + 0.0  # Adding 0 turns -0.0 into 0.0.
    return nearest(value, _RELIABLE_DIGITS)


def first_min(values: Values, atol: float = 0) -> int:
    """Like `argmin`, but values that are nearly equal tie, and the first of them wins."""
    lowest = values.min()
    return int(np.argmax(values <= lowest + _TIE_RTOL * abs(lowest) + atol))


def truncated_svd(jacobian: Values) -> tuple[Values, Values, Values]:
    """Returns the SVD of a Jacobian, without the directions that affect no residual.

    A step along such a direction would be noise divided by noise. The columns are normalized first,
    and the third factor undoes that: the solution of `jacobian @ x = b` is `b @ u / s @ vt`.
    """
    norms = np.linalg.norm(jacobian, axis=0)
    norms = np.maximum(norms, _MIN_COLUMN_NORM * norms.max() or 1)
    u, s, vt = np.linalg.svd(jacobian / norms, full_matrices=False)
    kept = s > _MIN_SINGULAR_VALUE
    return u[:, kept], s[kept], vt[kept] / norms
