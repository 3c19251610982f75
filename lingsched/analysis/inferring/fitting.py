"""Fits a form's parameters to rows, so that every residual is within its row's tolerance.

Least squares comes first. Rounded rows leave only a narrow feasible region, which least squares
often misses, so a minimax fit finishes the job.

Results must not depend on the CPU, but BLAS kernels and NumPy's SIMD functions differ between CPUs
in the last bits. `first_min` keeps that noise from breaking a tie, `truncated_svd` keeps an
ill-conditioned fit from amplifying it, and `denoise` removes it from fitted values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring import forms
from lingsched.analysis.inferring.forms import Batch, Form, Parameters, WarmupDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.plan.round_numbers import round_to_digits
from lingsched.plan.sampling import Values

_DAMPINGS = np.array([50, 5, 1, 0.1, 1e-2, 1e-4, 1e-6, 1e-8, 1e-11, 1e-15])[:, None]
"""Levenberg-Marquardt damping factors. All are tried in one batch; the shortest step wins a tie."""

_MAX_LEAST_SQUARES_ITERATIONS = 40
_STALL_RATIO = 0.9
"""Least squares stops when an iteration leaves more than this fraction of the loss."""

_MAX_MINIMAX_ITERATIONS = 5
_LINE_SEARCH_FRACTIONS = np.array([1, 0.5, 0.2, 0.05])[:, None]
_COMPLEX_STEP = 1e-8
_MAX_REFINEMENTS = 8
_MAX_ROWS_ADDED = 24
_MAX_EXCHANGES = 200

_RELIABLE_DIGITS = 10
_TIE_RTOL = 1e-6
_MIN_COLUMN_NORM = 1e-5
"""As a fraction of the max norm. Normalizing a smaller column would amplify its noise."""

_MIN_SINGULAR_VALUE = 1e-7


@dataclass(frozen=True)
class Trial:
    """A form with values for its parameters. A fit may change only those named in `free`."""

    form: Form
    parameters: Parameters
    free: tuple[str, ...]

    def with_fixed(self, name: str, value: float) -> "Trial":
        """A copy in which one parameter has this value and is no longer free."""
        free = tuple(other for other in self.free if other != name)
        # NumPy raises on a Python int beyond 64 bits, and a diverging fit can get that large.
        value = float(value) if forms.is_step_count(name) else value
        return Trial(self.form, self.parameters | {name: value}, free)


def best_guess(form: Form, guesses: Batch, rows: Rows, fixed: Sequence[str] = ()) -> Trial:
    """The guess with the smallest error. Each parameter is a scalar, or an array of guesses."""
    arrays = np.broadcast_arrays(*(np.asarray(each, dtype=float) for each in guesses.values()))
    columns = {name: each.reshape(-1, 1) for name, each in zip(guesses, arrays, strict=True)}
    residuals = np.abs(forms.predict(form, columns, rows) - rows.rates) / _coarse_scale(rows)
    best = first_min(np.nan_to_num(residuals.sum(axis=1), nan=np.inf), atol=1e-9)
    parameters = {name: denoise(column[best, 0]) for name, column in columns.items()}
    return Trial(form, parameters, tuple(name for name in parameters if name not in fixed))


def coarse_fit(trial: Trial, rows: Rows) -> tuple[Trial, float]:
    """Fits by least squares from a rough guess. Returns the trial and its fit error.

    The fit error is the loss, divided by the loss if every residual equalled its tolerance. Above
    1, no nearby parameters match every row.
    """
    scale = _coarse_scale(rows)
    allowed = float(np.sum((rows.tolerance / scale) ** 2))
    trial, residuals = _least_squares(trial, rows, scale, target_loss=allowed / 100)
    return trial, float(np.sum(residuals**2)) / allowed


def fine_fit(trial: Trial, rows: Rows) -> tuple[Trial, float]:
    """Fits from a close guess. Returns the trial and its max residual, in units of tolerance."""
    trial, residuals = _least_squares(trial, rows, rows.tolerance, target_loss=1e-6)
    if trial.free and np.abs(residuals).max() > 1 and np.mean(residuals**2) <= 1:
        trial, residuals = _minimax(trial, rows)
    return trial, float(np.abs(residuals).max())


class Solver:
    """Fits on a sample of the rows, and adds mismatching rows to the sample as it finds them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._sampled = rows.sample()
        self.sample = rows[self._sampled]

    def tighten(self, fraction: float) -> None:
        """Multiplies every row's tolerance by `fraction`."""
        self.rows = replace(self.rows, tolerance=self.rows.tolerance * fraction)
        self.sample = self.rows[self._sampled]

    def residuals(self, trial: Trial) -> Values:
        """The absolute residual of each row, in units of its tolerance."""
        residuals = np.abs(forms.predict(trial.form, trial.parameters, self.rows) - self.rows.rates)
        return np.asarray(np.where(np.isnan(residuals), np.inf, residuals / self.rows.tolerance))

    def refine(self, trial: Trial) -> Trial | None:
        """Refits the trial until it matches every row. Returns None if that fails."""
        for _ in range(_MAX_REFINEMENTS):
            trial, max_residual = fine_fit(trial, self.sample)
            if max_residual > 1:
                return None
            residuals = self.residuals(trial)
            mismatches = np.flatnonzero(residuals > 1)
            if len(mismatches) == 0:
                return trial
            parts = np.array_split(mismatches, min(len(mismatches), _MAX_ROWS_ADDED))
            added = [part[first_min(-residuals[part])] for part in parts]
            self._sampled = np.union1d(self._sampled, added)
            self.sample = self.rows[self._sampled]
        return None

    def max_moves(self, trial: Trial) -> Parameters:
        """An overestimate of how far each free parameter can move if the others are refitted."""
        if not trial.free:
            return {}
        problem = _Problem(trial, self.sample, self.sample.tolerance)
        derivatives = problem.derivatives(problem.start)
        norms = np.maximum(np.linalg.norm(derivatives, axis=1), 1e-150)
        _, singular, vt = np.linalg.svd(
            derivatives.T / norms, full_matrices=len(norms) > derivatives.shape[1]
        )
        singular = np.pad(singular, (0, len(norms) - len(singular)))
        spread = np.linalg.norm(vt / np.maximum(singular, 1e-12)[:, None], axis=0) / norms
        spread *= problem.magnitudes(problem.start)
        return dict(zip(trial.free, 2 * np.sqrt(len(self.sample)) * spread, strict=True))


class _Problem:
    """The scaled residuals of the rows, as a function of the vector of free parameters."""

    def __init__(self, trial: Trial, rows: Rows, scale: Values) -> None:
        self._trial = trial
        self._rows = rows
        self._scale = scale
        self.start = np.array([trial.parameters[name] for name in trial.free])
        highest = np.abs(rows.rates).max() or 1
        self._units = np.array(
            [highest if forms.is_learning_rate(name) else 1 for name in trial.free]
        )

    def residuals(self, points: Values) -> Values:
        """A row of residuals for each row of `points`."""
        rates = forms.predict(self._trial.form, self._parameters(points.T[:, :, None]), self._rows)
        residuals = np.atleast_2d((rates - self._rows.rates) / self._scale)
        # `fmin` and `fmax` drop a NaN, so invalid parameters get a huge but finite residual.
        return np.asarray(np.fmax(np.fmin(residuals, 1e50), -1e50))

    def at(self, point: Values) -> Trial:
        """The trial with these values for its free parameters."""
        parameters = self._parameters(point)
        moved = {
            name: denoise(parameters[name], unit)
            for name, unit in zip(self._trial.free, self._units, strict=True)
        }
        return replace(self._trial, parameters=parameters | moved)

    def magnitudes(self, point: Values) -> Values:
        """The order of magnitude of each parameter."""
        return np.asarray(np.maximum(np.abs(point), self._units))

    def derivatives(self, point: Values) -> Values:
        """The transposed Jacobian of the residuals, with each parameter scaled by its magnitude.

        This is complex-step differentiation. It subtracts nothing, so it is accurate to the last
        bits, whereas a finite difference would amplify their noise by 1e8.
        """
        offsets = _COMPLEX_STEP * self.magnitudes(point)
        # The real offset moves a corner off a row's step, where noise would choose the side.
        points = point + offsets / 10 + 1j * np.diag(offsets)
        rates = forms.predict(self._trial.form, self._parameters(points.T[:, :, None]), self._rows)
        derivatives = rates.imag / self._scale / _COMPLEX_STEP
        # LAPACK raises on derivatives that are not finite.
        return np.where(np.abs(derivatives) < 1e150, derivatives, 0)

    def _parameters(self, free: Values) -> dict[str, Any]:
        return self._trial.parameters | dict(zip(self._trial.free, free, strict=True))


class _UnfinishedRampProblem(_Problem):
    """Fits the rate at the last row in place of the floor.

    The early part of a cosine looks much the same with a later end and a lower floor. Those pairs
    lie along a narrow, curved valley of the loss, in which a fit stalls. This change of variables
    straightens the valley.
    """

    def __init__(self, trial: Trial, rows: Rows, scale: Values) -> None:
        super().__init__(trial, rows, scale)
        peak, final = trial.parameters["peak"], trial.parameters["final"]
        last_rate = peak - (peak - final) * self._decayed_fraction(trial.parameters)
        self.start[trial.free.index("final")] = last_rate

    def _parameters(self, free: Values) -> dict[str, Any]:
        parameters = super()._parameters(free)
        fall = (parameters["peak"] - parameters["final"]) / self._decayed_fraction(parameters)
        return parameters | {"final": parameters["peak"] - fall}

    def _decayed_fraction(self, parameters: Batch) -> Any:
        """The fraction of the ramp's height that has decayed by the last row."""
        form = self._trial.form
        assert isinstance(form, WarmupDecay)
        begin = form.begin(parameters)
        progress = np.clip((self._rows.steps[-1] - begin) / (parameters["length"] - begin), 1e-4, 1)
        return 1 - forms.remaining_fraction(form.shape, progress, parameters.get("power"))


def _make_problem(trial: Trial, rows: Rows, scale: Values) -> _Problem:
    form = trial.form
    is_curved = isinstance(form, WarmupDecay) and form.shape in ("cosine", "polynomial")
    if is_curved and {"final", "length"} <= set(trial.free):
        return _UnfinishedRampProblem(trial, rows, scale)
    return _Problem(trial, rows, scale)


def _coarse_scale(rows: Rows) -> Values:
    """Residual scales for a coarse fit.

    Scaling by tolerance would let the rows near 0 pull a rough guess into the wrong local minimum.
    """
    return np.asarray(np.abs(rows.rates) + 0.1 * np.abs(rows.rates).max() + rows.tolerance)


def _least_squares(
    trial: Trial, rows: Rows, scale: Values, target_loss: float
) -> tuple[Trial, Values]:
    """Minimizes the squared residuals by Levenberg-Marquardt. Returns the trial and residuals."""
    problem = _make_problem(trial, rows, scale)
    point = problem.start
    [residuals] = problem.residuals(point[None])
    if not trial.free:
        return trial, residuals
    for _ in range(_MAX_LEAST_SQUARES_ITERATIONS):
        loss = residuals @ residuals
        if loss <= target_loss:
            break
        u, singular, vt = truncated_svd(problem.derivatives(point).T)
        vt = vt * problem.magnitudes(point)
        gains = singular / (singular**2 + _DAMPINGS)
        points = point - (residuals @ u * gains) @ vt
        new_residuals = problem.residuals(points)
        # A second step with the same Jacobian follows a curved valley, such as length vs. floor.
        second_points = points - (new_residuals @ u * gains) @ vt
        points = np.concatenate([points, second_points])
        new_residuals = np.concatenate([new_residuals, problem.residuals(second_points)])
        losses = (new_residuals**2).sum(axis=1)
        best = first_min(np.append(loss, losses), atol=target_loss / 1e3) - 1
        if best < 0:
            break
        point, residuals = points[best], new_residuals[best]
        if losses[best] > _STALL_RATIO * loss:
            break
    return problem.at(point), residuals


def _minimax(trial: Trial, rows: Rows) -> tuple[Trial, Values]:
    """Reduces the max residual until it is within tolerance. Returns the trial and residuals."""
    problem = _make_problem(trial, rows, rows.tolerance)
    point = problem.start
    [residuals] = problem.residuals(point[None])
    for _ in range(_MAX_MINIMAX_ITERATIONS):
        derivatives = problem.derivatives(point)
        # A row that no parameter affects could set the max, and leave the other rows at the limits
        # of their tolerance.
        is_affected = derivatives.any(axis=0)
        if not is_affected.any():
            break
        move = _linear_minimax(residuals[is_affected], derivatives[:, is_affected])
        if np.abs(residuals + move @ derivatives).max() > 1:
            break
        points = point + move * problem.magnitudes(point) * _LINE_SEARCH_FRACTIONS
        new_residuals = problem.residuals(points)
        best = first_min(np.abs(new_residuals[:, is_affected]).max(axis=1))
        point, residuals = points[best], new_residuals[best]
        if np.abs(residuals).max() <= 1:
            break
    return problem.at(point), residuals


def _linear_minimax(residuals: Values, derivatives: Values) -> Values:
    """The move `x` that minimizes `max(abs(residuals + x @ derivatives))`."""
    u, singular, vt = truncated_svd(derivatives.T)
    if len(singular) == 0:
        return np.zeros(len(derivatives))
    return np.asarray(_stiefel_exchange(residuals, u) / singular @ vt)


def _stiefel_exchange(residuals: Values, basis: Values) -> Values:
    """Stiefel's exchange algorithm, which is the simplex method on the dual problem.

    It keeps one more row than there are unknowns, equalizes their absolute residuals, and exchanges
    one of them for the row that then has the max residual.
    """
    rows = _independent_rows(basis)
    rows.append(rows[0])
    signs = np.ones(len(rows))
    signs[-1] = -1
    # Small, unequal weights keep the exchanges from cycling.
    weights = 1e-9 * np.sqrt(np.arange(2, len(rows) + 2))
    weights[[0, -1]] = 0.5
    system = np.ones((len(rows), len(rows)))
    move: Values = np.zeros(basis.shape[1])
    for _ in range(_MAX_EXCHANGES):
        system[:, :-1] = signs[:, None] * basis[rows]
        try:
            inverse = np.linalg.inv(system)
        except np.linalg.LinAlgError:
            break
        solution = inverse @ (signs * residuals[rows])
        move, level = -solution[:-1], solution[-1]
        remaining = residuals + basis @ move
        worst = first_min(-np.abs(remaining))
        if abs(remaining[worst]) <= level + 1e-5:
            break
        sign = np.sign(remaining[worst])
        pivots = sign * basis[worst] @ inverse[:-1] + inverse[-1]
        ratios = np.where(pivots > 1e-7, weights / pivots, np.inf)
        leaving = first_min(ratios)
        weights = weights - ratios[leaving] * pivots
        rows[leaving], signs[leaving], weights[leaving] = worst, sign, ratios[leaving]
    return move


def _independent_rows(basis: Values) -> list[int]:
    """Picks one row per column, each the furthest from the span of those already picked."""
    rows = []
    for _ in range(basis.shape[1]):
        squares = np.sum(basis**2, axis=1)
        row = first_min(-squares)
        rows.append(row)
        basis = basis - np.outer(basis @ basis[row], basis[row]) / squares[row]
    return rows


def denoise(value: float, scale: float = 0) -> float:
    """Rounds away the digits of a fitted value that may differ between CPUs.

    A value below `scale` keeps only as many decimals as `scale` would, so noise around 0 becomes 0.
    """
    if abs(value) < scale:
        decimals = _RELIABLE_DIGITS - 1 - math.floor(math.log10(scale))
        return round(float(value), decimals) + 0.0  # Adding 0 turns -0.0 into 0.0.
    return round_to_digits(value, _RELIABLE_DIGITS)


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
