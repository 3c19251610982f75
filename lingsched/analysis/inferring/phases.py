"""Proposes `Phases` for rows that no single decay matches, by greedy piecewise fitting."""

from typing import NamedTuple

import numpy as np

from lingsched.analysis.inferring import fitting, forms, initial_guesses
from lingsched.analysis.inferring.fitting import Trial, first_min
from lingsched.analysis.inferring.forms import Parameters, Phased, WarmupDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.scoring import RunFacts

_MAX_PIECES = 7
_SHAPES = ("linear", "inverse_sqrt", "cosine", "exponential", "one_minus_sqrt", "polynomial")
_MIN_EXTRA_ROWS = 4
"""How many more rows a shape must match than a simpler one. Extra parameters alone match a few."""

_CURVED_SHAPES = ("cosine", "polynomial")
_EXTRA_ROWS_FOR_CURVES = 24
_INTERSECTION_GRID_SIZE = 200


class _Piece(NamedTuple):
    """A curve that matches `rows[first:stop]`."""

    trial: Trial
    shape: str
    first: int
    stop: int

    def at(self, step: float) -> float:
        return float(self.trial.form.at(np.array([step]), self.trial.parameters)[0])


def phased_trial(rows: Rows, facts: RunFacts) -> Trial | None:
    """Fits the longest piece from the first row, then from the first unmatched row, and so on.

    If that takes too many pieces, the phases end early, and show how far a short plan can match.
    """
    pieces: list[_Piece] = []
    first = 0
    while first < len(rows) and len(pieces) < _MAX_PIECES:
        piece = _longest_piece(rows, first)
        # The start of a curve may have been matched as several short lines. Merge them into it.
        while pieces and piece.shape in _CURVED_SHAPES and pieces[-1].first > 0:
            merged = _fit_piece(piece.shape, rows, pieces[-1].first, piece.stop)
            if merged is None:
                break
            piece = merged
            pieces.pop()
        pieces.append(piece)
        first = piece.stop
    # One or two rows between pieces, as on the flat top of a cosine, are not a separate phase.
    pieces = [
        piece
        for piece in pieces
        if piece.stop - piece.first > 2 or piece.stop == len(rows) or len(pieces) == _MAX_PIECES
    ] or pieces

    shapes: list[str] = []
    parameters: Parameters = {}
    fixed = []
    begin = 0.0
    jumps = True
    for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
        if jumps:
            parameters[f"start.{len(shapes)}"] = piece.at(begin)
        if following is None:
            end, jumps = float(rows.steps[piece.stop - 1]) + 1, False
            if piece.shape in forms.RAMPS:
                end = piece.trial.parameters["length"]
        else:
            end, jumps = _boundary(piece, following, rows, facts)
        for shape, until in _split_into_phases(piece, rows, end):
            is_new = f"start.{len(shapes)}" in parameters
            if shape != "constant" or shapes[-1:] != ["constant"] or is_new:
                shapes.append(shape)
            index = len(shapes) - 1
            parameters[f"until.{index}"] = until
            if shape in forms.RAMPS:
                parameters[f"to.{index}"] = piece.at(until)
            if shape == "polynomial":
                parameters[f"power.{index}"] = piece.trial.parameters["power"]
        if jumps:
            fixed.append(f"until.{len(shapes) - 1}")
        begin = end
    if shapes[-1] not in forms.RAMPS:
        del parameters[f"until.{len(shapes) - 1}"]
    if len(shapes) > _MAX_PIECES + 1:
        return None
    if shapes[0] == "linear" and len(rows) > 1 and pieces[0].stop > 1:
        # A piece is constant before its first row, but a warm-up is not: extrapolate to step 0.
        slope = (pieces[0].at(rows.steps[1]) - rows.rates[0]) / max(
            rows.steps[1] - rows.steps[0], 1
        )
        parameters["start.0"] = float(rows.rates[0] - slope * rows.steps[0])
    free = tuple(name for name in parameters if name not in fixed)
    return Trial(Phased(tuple(shapes)), parameters, free)


def _longest_piece(rows: Rows, first: int) -> _Piece:
    changes = rows[first:].changes
    stop = first + int(changes[0]) if len(changes) else len(rows)
    level = Trial(WarmupDecay("constant"), {"peak": float(rows.rates[first])}, ())
    best = _Piece(level, "constant", first, stop)
    for shape in _SHAPES:
        margin = 2 if shape == "linear" else _MIN_EXTRA_ROWS
        if best.stop == len(rows):
            break
        # A fit cannot find a curve from a few rows, so try a longer range first.
        stops = [best.stop + margin]
        if shape in _CURVED_SHAPES:
            stops = [best.stop + _EXTRA_ROWS_FOR_CURVES, *stops]
        fits = (_fit_piece(shape, rows, first, min(stop, len(rows))) for stop in stops)
        piece = next(filter(None, fits), None)
        failed_stop = len(rows) + 1
        while piece is not None and piece.stop + 1 < failed_stop:
            stop = (piece.stop + failed_stop) // 2
            longer = _fit_piece(shape, rows, first, stop)
            if longer is None:
                failed_stop = stop
            else:
                piece = longer
        best = piece or best
    return best


def _fit_piece(shape: str, rows: Rows, first: int, stop: int) -> _Piece | None:
    part = rows[first:stop]
    # The piece starts after the previous row, or at the first row of the log.
    begin = (rows.steps[first - 1] + part.steps[0]) / 2 if first > 0 else part.steps[0]
    trial, fit_error = initial_guesses.fit_decay(WarmupDecay(shape), part, begin, part.rates[0])
    if fit_error > 1:
        return None
    trial, max_residual = fitting.fine_fit(trial, part)
    return _Piece(trial, shape, first, stop) if max_residual <= 1 else None


def _boundary(piece: _Piece, following: _Piece, rows: Rows, facts: RunFacts) -> tuple[float, bool]:
    """The step between two pieces, and whether the rate jumps there."""
    row = piece.stop
    low, high = float(rows.steps[row - 1]), float(rows.steps[row])
    slopes = np.abs(np.diff(rows.rates)) / np.maximum(np.diff(rows.steps), 1)
    adjacent_slope = max(slopes[max(row - 2, 0)], slopes[min(row, len(slopes) - 1)])
    is_steep = slopes[row - 1] > 3 * adjacent_slope + 4 * rows.tolerance[row] / max(high - low, 1)
    if is_steep or piece.shape == following.shape == "constant":
        return facts.roundest_step(low, high), True
    steps = np.linspace(low, high, _INTERSECTION_GRID_SIZE, dtype=np.float64)
    left, right = (each.trial.form.at(steps, each.trial.parameters) for each in (piece, following))
    return float(steps[first_min(np.abs(left - right), atol=1e-6 * rows.tolerance[row])]), False


def _split_into_phases(piece: _Piece, rows: Rows, end: float) -> list[tuple[str, float]]:
    """The shape and end step of each phase in a piece, which may start or end with a plateau."""
    if piece.shape == "constant":
        return [("constant", end)]
    parameters = piece.trial.parameters
    parts = []
    if piece.stop - piece.first > 2 and parameters["begin"] > rows.steps[piece.first + 1] + 1:
        parts.append(("constant", parameters["begin"]))
    if parameters.get("length", np.inf) < min(end, rows.steps[max(piece.stop - 2, 0)]):
        return [*parts, (piece.shape, parameters["length"]), ("constant", end)]
    return [*parts, (piece.shape, end)]
