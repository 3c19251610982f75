"""Proposes `Phases` for rows that no single decay gives."""

from typing import NamedTuple

import numpy as np

from lingsched.analysis.inferring import decays, forms, solving
from lingsched.analysis.inferring.forms import Numbers, Phased, WarmedDecay
from lingsched.analysis.inferring.numerics import first_min
from lingsched.analysis.inferring.roundest import Facts
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Trial

_MOST_PHASES = 7
_SHAPES = ("linear", "inverse_sqrt", "cosine", "exponential", "one_minus_sqrt", "polynomial")
_ROWS_THAT_EARN_A_SHAPE = 4
"""How many more rows a shape must give than a simpler one. Its numbers alone would give a few."""

_BENT = ("cosine", "polynomial")
_ROWS_THAT_SHOW_A_BEND = 24
_CROSSINGS_TRIED = 200


class _Piece(NamedTuple):
    """A curve that gives the rows from `first` to before `stop`."""

    trial: Trial
    shape: str
    first: int
    stop: int

    def at(self, step: float) -> float:
        return float(self.trial.form.at(np.array([step]), self.trial.numbers)[0])


def proposal(rows: Rows, facts: Facts) -> Trial | None:
    """Takes the longest piece from the first row on, and then from the next row, and so on.

    If that needs too many, the phases end early, and so show how far a short plan can get.
    """
    pieces: list[_Piece] = []
    first = 0
    while first < len(rows) and len(pieces) < _MOST_PHASES:
        piece = _longest_piece(rows, first)
        # The beginning of a bent curve may have passed for some short lines.
        while pieces and piece.shape in _BENT and pieces[-1].first > 0:
            merged = _piece(piece.shape, rows, pieces[-1].first, piece.stop)
            if merged is None:
                break
            piece = merged
            pieces.pop()
        pieces.append(piece)
        first = piece.stop
    # A row or two between two pieces, as on the flat top of a cosine, is no phase of its own.
    pieces = [
        piece
        for piece in pieces
        if piece.stop - piece.first > 2 or piece.stop == len(rows) or len(pieces) == _MOST_PHASES
    ] or pieces

    shapes: list[str] = []
    numbers: Numbers = {}
    fixed = []
    begin = 0.0
    jumps = True
    for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
        if jumps:
            numbers[f"start.{len(shapes)}"] = piece.at(begin)
        if following is None:
            end, jumps = float(rows.steps[piece.stop - 1]) + 1, False
            if piece.shape in forms.RAMPS:
                end = piece.trial.numbers["length"]
        else:
            end, jumps = _meeting(piece, following, rows, facts)
        for shape, until in _parts(piece, rows, end):
            is_new = f"start.{len(shapes)}" in numbers
            if shape != "constant" or shapes[-1:] != ["constant"] or is_new:
                shapes.append(shape)
            index = len(shapes) - 1
            numbers[f"until.{index}"] = until
            if shape in forms.RAMPS:
                numbers[f"to.{index}"] = piece.at(until)
            if shape == "polynomial":
                numbers[f"power.{index}"] = piece.trial.numbers["power"]
        if jumps:
            fixed.append(f"until.{len(shapes) - 1}")
        begin = end
    if shapes[-1] not in forms.RAMPS:
        del numbers[f"until.{len(shapes) - 1}"]
    if len(shapes) > _MOST_PHASES + 1:
        return None
    if shapes[0] == "linear" and len(rows) > 1 and pieces[0].stop > 1:
        # A piece holds its value before its first row, and a warm-up does not.
        slope = (pieces[0].at(rows.steps[1]) - rows.rates[0]) / max(
            rows.steps[1] - rows.steps[0], 1
        )
        numbers["start.0"] = float(rows.rates[0] - slope * rows.steps[0])
    free = tuple(name for name in numbers if name not in fixed)
    return Trial(Phased(tuple(shapes)), numbers, free)


def _longest_piece(rows: Rows, first: int) -> _Piece:
    changes = rows[first:].changes
    stop = first + int(changes[0]) if len(changes) else len(rows)
    level = Trial(WarmedDecay("constant"), {"peak": float(rows.rates[first])}, ())
    best = _Piece(level, "constant", first, stop)
    for shape in _SHAPES:
        margin = 2 if shape == "linear" else _ROWS_THAT_EARN_A_SHAPE
        if best.stop == len(rows):
            break
        # A few rows say too little of a bent curve for a fit to find it, so more are tried too.
        stops = [best.stop + margin]
        if shape in _BENT:
            stops = [best.stop + _ROWS_THAT_SHOW_A_BEND, *stops]
        tries = (_piece(shape, rows, first, min(stop, len(rows))) for stop in stops)
        piece = next(filter(None, tries), None)
        too_far = len(rows) + 1
        while piece is not None and piece.stop + 1 < too_far:
            stop = (piece.stop + too_far) // 2
            longer = _piece(shape, rows, first, stop)
            if longer is None:
                too_far = stop
            else:
                piece = longer
        best = piece or best
    return best


def _piece(shape: str, rows: Rows, first: int, stop: int) -> _Piece | None:
    part = rows[first:stop]
    # The piece began after the row before, or else with the run.
    begin = (rows.steps[first - 1] + part.steps[0]) / 2 if first > 0 else part.steps[0]
    trial, misfit = decays.fit(WarmedDecay(shape), part, begin, part.rates[0])
    if misfit > 1:
        return None
    trial, worst = solving.fit(trial, part)
    return _Piece(trial, shape, first, stop) if worst <= 1 else None


def _meeting(piece: _Piece, following: _Piece, rows: Rows, facts: Facts) -> tuple[float, bool]:
    """The step at which one piece gives way to the next, and whether the rate jumps there."""
    row = piece.stop
    low, high = float(rows.steps[row - 1]), float(rows.steps[row])
    moves = np.abs(np.diff(rows.rates)) / np.maximum(np.diff(rows.steps), 1)
    beside = max(moves[max(row - 2, 0)], moves[min(row, len(moves) - 1)])
    is_steep = moves[row - 1] > 3 * beside + 4 * rows.slack[row] / max(high - low, 1)
    if is_steep or piece.shape == following.shape == "constant":
        return facts.roundest_step(low, high), True
    steps = np.linspace(low, high, _CROSSINGS_TRIED, dtype=np.float64)
    ours, theirs = (each.trial.form.at(steps, each.trial.numbers) for each in (piece, following))
    return float(steps[first_min(np.abs(ours - theirs), atol=1e-6 * rows.slack[row])]), False


def _parts(piece: _Piece, rows: Rows, end: float) -> list[tuple[str, float]]:
    """The shape and the end of each phase of a piece, which may be level before and after."""
    if piece.shape == "constant":
        return [("constant", end)]
    numbers = piece.trial.numbers
    parts = []
    if piece.stop - piece.first > 2 and numbers["begin"] > rows.steps[piece.first + 1] + 1:
        parts.append(("constant", numbers["begin"]))
    if numbers.get("length", np.inf) < min(end, rows.steps[max(piece.stop - 2, 0)]):
        return [*parts, (piece.shape, numbers["length"]), ("constant", end)]
    return [*parts, (piece.shape, end)]
