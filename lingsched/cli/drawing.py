"""Draws a curve as text, in Braille characters."""

import sys

import numpy as np

from lingsched.analysis import tracing
from lingsched.plan.profiles import Profile
from lingsched.plan.sampling import Values

# In characters. With the labels to its left, a drawing fits in 80 columns.
_COLUMNS = 66
_ROWS = 10
_LABEL_WIDTH = 11

# A Braille character has 2 by 4 dots.
_DOTS_ACROSS = 2 * _COLUMNS
_DOTS_UP = 4 * _ROWS
_BLANK_BRAILLE = "\u2800"


def draw(seen: Profile) -> str:
    """A curve with axes. The range of the values includes 0, and crowded waves fill their range."""
    last_step = seen.length - 1
    # A step is rounded to the nearest dot, so each column of dots begins half a dot early.
    edges = (np.arange(_DOTS_ACROSS) - 0.5) * last_step / (_DOTS_ACROSS - 1)
    kept = tracing.outline(seen, edges)
    steps = seen.steps[kept]
    values = seen.values[kept]
    finite = values[np.isfinite(values)]
    low = finite.min(initial=0)
    high = finite.max(initial=0)
    if high == low:
        high = low + 1
    xs = np.round(steps / max(last_step, 1) * (_DOTS_ACROSS - 1))
    # Halved, since the difference of two huge values of opposite signs would overflow.
    ys = np.round((values / 2 - low / 2) / (high / 2 - low / 2) * (_DOTS_UP - 1))

    labels = {0: f"{high:.4g}", _ROWS - 1: f"{low:.4g}"}
    lines = []
    for index, row in enumerate(_rows(xs, ys)):
        label = labels.get(index, "").rjust(_LABEL_WIDTH)
        lines.append(f"{label} |{row}".rstrip())
    margin = " " * _LABEL_WIDTH
    lines.append(f"{margin} +" + "-" * _COLUMNS)
    lines.append(f"{margin}  0" + f"step {last_step:,}".rjust(_COLUMNS - 1))
    return "\n".join(lines)


def _rows(xs: Values, ys: Values) -> list[str]:
    """The rows of characters, from the top, for a line through these dots."""
    # Imported here, so that the other commands start sooner.
    import plotille

    canvas = plotille.Canvas(_COLUMNS, _ROWS, xmin=0, ymin=0, xmax=_DOTS_ACROSS, ymax=_DOTS_UP)
    points = np.column_stack([xs, ys])
    # The first point is joined to itself, so that a run of one step shows too.
    previous = np.vstack([points[0], points[:-1]])
    segments = np.hstack([previous, points])
    segments = segments[np.isfinite(segments).all(axis=1)]
    # Very many samples may fall on the same dots, and plotille draws slowly.
    for x0, y0, x1, y1 in np.unique(segments, axis=0).tolist():
        canvas.line(x0, y0, x1, y1)
    text: str = canvas.plot(linesep="\n")
    rows = text.replace(_BLANK_BRAILLE, " ").splitlines()
    if _can_print_braille():
        return rows
    return ["".join(" " if char == " " else "*" for char in row) for row in rows]


def _can_print_braille() -> bool:
    # A stream with no encoding, such as a `StringIO`, takes any text.
    return not sys.stdout.encoding or sys.stdout.encoding.lower().startswith("utf")
