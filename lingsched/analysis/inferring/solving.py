"""Fits a form's numbers to rows: by least squares, and then to within each row's slack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring import forms, minimax
from lingsched.analysis.inferring.forms import Batch, Form, Numbers, WarmedDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.plan.sampling import Values

_DAMPINGS = np.array([1e-15, 1e-11, 1e-8, 1e-6, 1e-4, 1e-2, 0.1, 1, 5, 50])[:, None]
"""Levenberg-Marquardt's. Trying all in one batch costs little more than trying one."""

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
    best = np.argmin(np.nan_to_num(errors.sum(axis=1), nan=np.inf))
    numbers = {name: float(column[best, 0]) for name, column in columns.items()}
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
            added = [part[np.argmax(errors[part])] for part in parts]
            self._sampled = np.union1d(self._sampled, added)
            self.sample = self.rows[self._sampled]
        return None

    def reach(self, trial: Trial) -> Numbers:
        """A generous estimate of how far each free number can move, if the others follow it."""
        if not trial.free:
            return {}
        problem = _Problem(trial, self.sample, self.sample.slack)
        _, slopes = problem.linearised(problem.start)
        norms = np.maximum(np.linalg.norm(slopes, axis=1), 1e-150)
        _, sizes, axes = np.linalg.svd(slopes.T / norms, full_matrices=len(norms) > slopes.shape[1])
        sizes = np.pad(sizes, (0, len(norms) - len(sizes)))
        spread = np.linalg.norm(axes / np.maximum(sizes, 1e-12)[:, None], axis=0) / norms
        return dict(zip(trial.free, 2 * np.sqrt(len(self.sample)) * spread, strict=True))


class _Problem:
    """The errors of the rows, as a function of a vector of the free numbers."""

    def __init__(self, trial: Trial, rows: Rows, scale: Values) -> None:
        self._trial = trial
        self._rows = rows
        self._scale = scale
        self.start = np.array([trial.numbers[name] for name in trial.free])
        highest = np.abs(rows.rates).max()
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
        moved = {name: float(numbers[name]) for name in self._trial.free}
        return replace(self._trial, numbers=numbers | moved)

    def linearised(self, point: Values) -> tuple[Values, Values]:
        """The errors at a point, and a row of their slopes for each number."""
        nudges = _NUDGE * np.maximum(np.abs(point), np.maximum(self._units, 1e-100))
        errors = self.errors(np.vstack([point, point + np.diag(nudges)]))
        slopes = (errors[1:] - errors[0]) / nudges[:, None]
        # A number that is not finite has no slope, and LAPACK would raise on it.
        return errors[0], np.where(np.isfinite(slopes), slopes, 0)

    def _numbers(self, free: Values) -> dict[str, Any]:
        return self._trial.numbers | dict(zip(self._trial.free, free, strict=True))


class _UnfinishedCosine(_Problem):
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
        return 1 - forms.share_left(form.shape, done, power=None)


def _problem(trial: Trial, rows: Rows, scale: Values) -> _Problem:
    form = trial.form
    is_cosine = isinstance(form, WarmedDecay) and form.shape == "cosine"
    if is_cosine and {"final", "length"} <= set(trial.free):
        return _UnfinishedCosine(trial, rows, scale)
    return _Problem(trial, rows, scale)


def _broad_scale(rows: Rows) -> Values:
    """Weights by slack would let the rows near 0 pull a distant fit into the wrong valley."""
    return np.asarray(np.abs(rows.rates) + 0.1 * np.abs(rows.rates).max() + rows.slack)


def _descend(trial: Trial, rows: Rows, scale: Values, good_enough: float) -> tuple[Trial, Values]:
    """Lessens the sum of the squares of the errors. Gives the errors too."""
    problem = _problem(trial, rows, scale)
    point = problem.start
    if not trial.free:
        return trial, problem.errors(point[None])[0]
    for _ in range(_MOST_ITERATIONS):
        errors, slopes = problem.linearised(point)
        loss = errors @ errors
        if loss <= good_enough:
            break
        norms = np.maximum(np.sqrt((slopes**2).sum(axis=1)), 1e-150)
        slopes = slopes / norms[:, None]
        curvatures, axes = np.linalg.eigh(slopes @ slopes.T)
        gains = 1 / (np.abs(curvatures) + _DAMPINGS)
        pull = slopes.T @ axes
        points = point - (errors @ pull * gains) @ axes.T / norms
        tried = problem.errors(points)
        # A second step with the same slopes follows a bent valley, as between length and floor.
        further = points - (tried @ pull * gains) @ axes.T / norms
        points = np.concatenate([points, further])
        tried = np.concatenate([tried, problem.errors(further)])
        losses = (tried**2).sum(axis=1)
        best = losses.argmin()
        if losses[best] < loss:
            point, errors = points[best], tried[best]
        if losses[best] > _STALLED * loss:
            break
    return problem.at(point), errors


def _level(trial: Trial, rows: Rows) -> tuple[Trial, Values]:
    """Lessens the largest error, until it is within its row's slack. Gives the errors too."""
    problem = _problem(trial, rows, rows.slack)
    point = problem.start
    for _ in range(_MOST_LEVELLINGS):
        errors, slopes = problem.linearised(point)
        # A row that no number moves would set the level, and leave the others at their edges.
        moves = slopes.any(axis=0)
        if not moves.any():
            break
        move = minimax.best_move(errors[moves], slopes[:, moves])
        if np.abs(errors + move @ slopes).max() > 1:
            break
        points = point + move * _SHARES_OF_A_MOVE
        tried = problem.errors(points)
        best = np.abs(tried[:, moves]).max(axis=1).argmin()
        point, errors = points[best], tried[best]
        if np.abs(errors).max() <= 1:
            break
    return problem.at(point), errors
