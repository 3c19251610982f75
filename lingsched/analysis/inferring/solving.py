"""Fits a form's numbers to rows: by least squares, and then to within each row's slack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring import forms, minimax
from lingsched.analysis.inferring.forms import Batch, Form, Numbers, WarmedDecay
from lingsched.analysis.inferring.numerics import denoise, first_min, truncated_svd
from lingsched.analysis.inferring.rows import Rows
from lingsched.plan.sampling import Values

_DAMPINGS = np.array([50, 5, 1, 0.1, 1e-2, 1e-4, 1e-6, 1e-8, 1e-11, 1e-15])[:, None]
"""Levenberg-Marquardt's. All are tried in one batch, and the shortest step wins a tie."""

_MOST_ITERATIONS = 40
_STALLED = 0.9
"""A fit stops once an iteration leaves this share of the loss."""

_MOST_LEVELLINGS = 5
_SHARES_OF_A_MOVE = np.array([1, 0.5, 0.2, 0.05])[:, None]
_NUDGE = 1e-8
_MOST_SAMPLE_GROWTHS = 8
_ROWS_ADDED = 24


@dataclass(frozen=True)
class Trial:
    """A form with values for its numbers, of which a fit may change those that are `free`."""

    form: Form
    numbers: Numbers
    free: tuple[str, ...]

    def pinned(self, name: str, value: float) -> "Trial":
        """The same, with one number set for good."""
        free = tuple(other for other in self.free if other != name)
        # NumPy raises on a Python int beyond 64 bits, and a fit may run that far.
        value = float(value) if forms.counts_steps(name) else value
        return Trial(self.form, self.numbers | {name: value}, free)


def best_guess(form: Form, guesses: Batch, rows: Rows, fixed: Sequence[str] = ()) -> Trial:
    """The nearest of some guesses. Each number is one value, or an array with one for each."""
    arrays = np.broadcast_arrays(*(np.asarray(each, dtype=float) for each in guesses.values()))
    columns = {name: each.reshape(-1, 1) for name, each in zip(guesses, arrays, strict=True)}
    errors = np.abs(forms.predict(form, columns, rows) - rows.rates) / _broad_scale(rows)
    best = first_min(np.nan_to_num(errors.sum(axis=1), nan=np.inf), atol=1e-9)
    numbers = {name: denoise(column[best, 0]) for name, column in columns.items()}
    return Trial(form, numbers, tuple(name for name in numbers if name not in fixed))


def approach(trial: Trial, rows: Rows) -> tuple[Trial, float]:
    """A first fit, from afar. Its misfit is above 1 if no numbers nearby give every row."""
    scale = _broad_scale(rows)
    allowed = float(np.sum((rows.slack / scale) ** 2))
    trial, errors = _descend(trial, rows, scale, good_enough=allowed / 100)
    return trial, float(np.sum(errors**2)) / allowed


def fit(trial: Trial, rows: Rows) -> tuple[Trial, float]:
    """A fit from nearby, and its largest error as a share of that row's slack."""
    trial, errors = _descend(trial, rows, rows.slack, good_enough=1e-6)
    if trial.free and np.abs(errors).max() > 1 and np.mean(errors**2) <= 1:
        trial, errors = _level(trial, rows)
    return trial, float(np.abs(errors).max())


class Solver:
    """Fits on a sample of the rows, and adds to it those of the others that a fit misses."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._sampled = rows.sample()
        self.sample = rows[self._sampled]

    def tighten(self, share: float) -> None:
        """Leaves each row only this share of its slack."""
        self.rows = replace(self.rows, slack=self.rows.slack * share)
        self.sample = self.rows[self._sampled]

    def errors(self, trial: Trial) -> Values:
        """The size of each row's error, as a share of its slack."""
        errors = np.abs(forms.predict(trial.form, trial.numbers, self.rows) - self.rows.rates)
        return np.asarray(np.where(np.isnan(errors), np.inf, errors / self.rows.slack))

    def settle(self, trial: Trial) -> Trial | None:
        """Numbers near these that give every row, or None."""
        for _ in range(_MOST_SAMPLE_GROWTHS):
            trial, worst = fit(trial, self.sample)
            if worst > 1:
                return None
            errors = self.errors(trial)
            missed = np.flatnonzero(errors > 1)
            if len(missed) == 0:
                return trial
            parts = np.array_split(missed, min(len(missed), _ROWS_ADDED))
            added = [part[first_min(-errors[part])] for part in parts]
            self._sampled = np.union1d(self._sampled, added)
            self.sample = self.rows[self._sampled]
        return None

    def reach(self, trial: Trial) -> Numbers:
        """A generous estimate of how far each free number can move, if the others follow it."""
        if not trial.free:
            return {}
        problem = _Problem(trial, self.sample, self.sample.slack)
        slopes = problem.slopes(problem.start)
        norms = np.maximum(np.linalg.norm(slopes, axis=1), 1e-150)
        _, sizes, axes = np.linalg.svd(slopes.T / norms, full_matrices=len(norms) > slopes.shape[1])
        sizes = np.pad(sizes, (0, len(norms) - len(sizes)))
        spread = np.linalg.norm(axes / np.maximum(sizes, 1e-12)[:, None], axis=0) / norms
        spread *= problem.sizes(problem.start)
        return dict(zip(trial.free, 2 * np.sqrt(len(self.sample)) * spread, strict=True))


class _Problem:
    """The errors of the rows, as a function of a vector of the free numbers."""

    def __init__(self, trial: Trial, rows: Rows, scale: Values) -> None:
        self._trial = trial
        self._rows = rows
        self._scale = scale
        self.start = np.array([trial.numbers[name] for name in trial.free])
        highest = np.abs(rows.rates).max() or 1
        self._units = np.array([highest if forms.is_level(name) else 1 for name in trial.free])

    def errors(self, points: Values) -> Values:
        """A row of errors for each row of `points`."""
        rates = forms.predict(self._trial.form, self._numbers(points.T[:, :, None]), self._rows)
        errors = np.atleast_2d((rates - self._rows.rates) / self._scale)
        # `fmin` and `fmax` drop a NaN, so numbers that make no sense get a huge, finite error.
        return np.asarray(np.fmax(np.fmin(errors, 1e50), -1e50))

    def at(self, point: Values) -> Trial:
        """The trial with these values for its free numbers."""
        numbers = self._numbers(point)
        moved = {
            name: denoise(numbers[name], unit)
            for name, unit in zip(self._trial.free, self._units, strict=True)
        }
        return replace(self._trial, numbers=numbers | moved)

    def sizes(self, point: Values) -> Values:
        """The order of magnitude of each number."""
        return np.asarray(np.maximum(np.abs(point), self._units))

    def slopes(self, point: Values) -> Values:
        """For each number, a row of the errors' derivatives, in units of the number's size.

        This is complex-step differentiation. It subtracts nothing, so it is accurate to the last
        bits, where a finite difference would amplify their noise by 1e8.
        """
        nudges = _NUDGE * self.sizes(point)
        # The real offset keeps a whole step off the corner at its row, where noise picks the side.
        points = point + nudges / 10 + 1j * np.diag(nudges)
        rates = forms.predict(self._trial.form, self._numbers(points.T[:, :, None]), self._rows)
        slopes = rates.imag / self._scale / _NUDGE
        # A number that is not finite has no slope, and LAPACK would raise on it.
        return np.where(np.abs(slopes) < 1e150, slopes, 0)

    def _numbers(self, free: Values) -> dict[str, Any]:
        return self._trial.numbers | dict(zip(self._trial.free, free, strict=True))


class _UnfinishedRamp(_Problem):
    """Has the rate at the last row in the vector, in place of the floor.

    The early part of a cosine looks much the same with a later end and a lower floor. Those pairs
    lie along a narrow, bent valley in which a fit stalls, and this makes the valley straight.
    """

    def __init__(self, trial: Trial, rows: Rows, scale: Values) -> None:
        super().__init__(trial, rows, scale)
        peak, final = trial.numbers["peak"], trial.numbers["final"]
        self.start[trial.free.index("final")] = peak - (peak - final) * self._fallen(trial.numbers)

    def _numbers(self, free: Values) -> dict[str, Any]:
        numbers = super()._numbers(free)
        fall = (numbers["peak"] - numbers["final"]) / self._fallen(numbers)
        return numbers | {"final": numbers["peak"] - fall}

    def _fallen(self, numbers: Batch) -> Any:
        """The share of the cosine's height that is gone at the last row."""
        form = self._trial.form
        assert isinstance(form, WarmedDecay)
        begin = form.begin(numbers)
        done = np.clip((self._rows.steps[-1] - begin) / (numbers["length"] - begin), 1e-4, 1)
        return 1 - forms.share_left(form.shape, done, numbers.get("power"))


def _problem(trial: Trial, rows: Rows, scale: Values) -> _Problem:
    form = trial.form
    is_curved = isinstance(form, WarmedDecay) and form.shape in ("cosine", "polynomial")
    if is_curved and {"final", "length"} <= set(trial.free):
        return _UnfinishedRamp(trial, rows, scale)
    return _Problem(trial, rows, scale)


def _broad_scale(rows: Rows) -> Values:
    """Weights by slack would let the rows near 0 pull a distant fit into the wrong valley."""
    return np.asarray(np.abs(rows.rates) + 0.1 * np.abs(rows.rates).max() + rows.slack)


def _descend(trial: Trial, rows: Rows, scale: Values, good_enough: float) -> tuple[Trial, Values]:
    """Lessens the sum of the squares of the errors. Gives the errors too."""
    problem = _problem(trial, rows, scale)
    point = problem.start
    [errors] = problem.errors(point[None])
    if not trial.free:
        return trial, errors
    for _ in range(_MOST_ITERATIONS):
        loss = errors @ errors
        if loss <= good_enough:
            break
        left, singular, right = truncated_svd(problem.slopes(point).T)
        right = right * problem.sizes(point)
        gains = singular / (singular**2 + _DAMPINGS)
        points = point - (errors @ left * gains) @ right
        tried = problem.errors(points)
        # A second step with the same slopes follows a bent valley, as between length and floor.
        further = points - (tried @ left * gains) @ right
        points = np.concatenate([points, further])
        tried = np.concatenate([tried, problem.errors(further)])
        losses = (tried**2).sum(axis=1)
        best = first_min(np.append(loss, losses), atol=good_enough / 1e3) - 1
        if best < 0:
            break
        point, errors = points[best], tried[best]
        if losses[best] > _STALLED * loss:
            break
    return problem.at(point), errors


def _level(trial: Trial, rows: Rows) -> tuple[Trial, Values]:
    """Lessens the largest error, until it is within its row's slack. Gives the errors too."""
    problem = _problem(trial, rows, rows.slack)
    point = problem.start
    [errors] = problem.errors(point[None])
    for _ in range(_MOST_LEVELLINGS):
        slopes = problem.slopes(point)
        # A row that no number moves would set the level, and leave the others at their edges.
        moves = slopes.any(axis=0)
        if not moves.any():
            break
        move = minimax.best_move(errors[moves], slopes[:, moves])
        if np.abs(errors + move @ slopes).max() > 1:
            break
        points = point + move * problem.sizes(point) * _SHARES_OF_A_MOVE
        tried = problem.errors(points)
        best = first_min(np.abs(tried[:, moves]).max(axis=1))
        point, errors = points[best], tried[best]
        if np.abs(errors).max() <= 1:
            break
    return problem.at(point), errors
