"""The linear fit whose largest error is least.

Rounded rows leave only a sliver of numbers that give them all, and least squares misses it.
"""

import numpy as np

from lingsched.analysis.inferring.numerics import first_min, truncated_svd
from lingsched.plan.sampling import Values

_MOST_EXCHANGES = 200


def best_move(errors: Values, slopes: Values) -> Values:
    """The move `x` that makes the largest of `abs(errors + x @ slopes)` least."""
    left, singular, right = truncated_svd(slopes.T)
    if len(singular) == 0:
        return np.zeros(len(slopes))
    return np.asarray(_exchange(errors, left) / singular @ right)


def _exchange(errors: Values, basis: Values) -> Values:
    """Stiefel's method, which is the simplex method on the dual problem.

    It keeps one more row than there are unknowns, makes their errors equally large, and exchanges
    one of them for the row that then has the largest error.
    """
    rows = _independent_rows(basis)
    rows.append(rows[0])
    signs = np.ones(len(rows))
    signs[-1] = -1
    # The small, unequal weights keep the exchanges from going round in a circle.
    weights = 1e-9 * np.sqrt(np.arange(2, len(rows) + 2))
    weights[[0, -1]] = 0.5
    system = np.ones((len(rows), len(rows)))
    move: Values = np.zeros(basis.shape[1])
    for _ in range(_MOST_EXCHANGES):
        system[:, :-1] = signs[:, None] * basis[rows]
        try:
            inverse = np.linalg.inv(system)
        except np.linalg.LinAlgError:
            break
        solution = inverse @ (signs * errors[rows])
        move, level = -solution[:-1], solution[-1]
        remaining = errors + basis @ move
        worst = first_min(-np.abs(remaining))
        if abs(remaining[worst]) <= level + 1e-5:
            break
        sign = np.sign(remaining[worst])
        shares = sign * basis[worst] @ inverse[:-1] + inverse[-1]
        room = np.where(shares > 1e-7, weights / shares, np.inf)
        leaving = first_min(room)
        weights = weights - room[leaving] * shares
        rows[leaving], signs[leaving], weights[leaving] = worst, sign, room[leaving]
    return move


def _independent_rows(basis: Values) -> list[int]:
    """As many rows as there are columns, each the furthest from the span of those before."""
    rows = []
    for _ in range(basis.shape[1]):
        squares = np.sum(basis**2, axis=1)
        row = first_min(-squares)
        rows.append(row)
        basis = basis - np.outer(basis @ basis[row], basis[row]) / squares[row]
    return rows
