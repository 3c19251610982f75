"""Says what a log leaves open about the plan that was found for it."""

from dataclasses import replace

import numpy as np

from lingsched.analysis.inferring import evidence, forms
from lingsched.analysis.inferring.forms import WarmedDecay
from lingsched.analysis.inferring.last_ramp import LastRamp
from lingsched.analysis.inferring.roundest import Facts
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Solver, Trial

_NOTICEABLE = 0.01
"""A number is open if the rows let it move by this share of itself."""

_NOTICEABLE_SHARE_OF_PEAK = 1e-3
_TICKS_THAT_SHOW_A_SHAPE = 5

_WORDS = {
    "peak": "the peak",
    "top": "the warm-up's last rate",
    "start": "a starting rate",
    "warmup": "the warm-up's length",
    "begin": "the start of the decay",
    "length": "the length",
    "final": "the floor",
    "power": "the power",
    "period": "the period",
    "every": "the period",
    "rate": "the rate of decay",
    "growth": "the growth of the cycles",
    "decay": "the decay of the cycles",
    "boundary": "the step of a drop",
    "value": "the rate after a drop",
    "until": "the end of a phase",
    "to": "a phase's last rate",
}


def loose_numbers(trial: Trial, solver: Solver, facts: Facts) -> list[str]:
    """The names of the numbers that could be noticeably different, or a boundary at all."""
    form = trial.form
    ramp = LastRamp.of(trial)
    known = []
    loose = []
    if ramp is not None and trial.numbers[ramp.length] == facts.length:
        known.append(ramp.length)
    elif ramp is not None and ramp.is_open(solver.rows.steps[-1]):
        # These two move together, and further than a fit would follow.
        known += [ramp.length, ramp.final]
        if (1 - _NOTICEABLE) * ramp.step_of(0) > solver.rows.steps[-1]:
            loose += known
    if isinstance(form, WarmedDecay) and form.shape == "geometric":
        known.append("every")
    freed = replace(trial, free=tuple(name for name in trial.numbers if name not in known))
    reach = solver.reach(freed)
    highest = float(np.abs(solver.rows.rates).max())
    allowance = float(solver.rows.slack.min())
    for name in freed.free:
        value = trial.numbers[name]
        move = _NOTICEABLE * abs(value)
        if forms.is_level(name):
            is_share = name == "start" and isinstance(form, WarmedDecay) and form.join == "product"
            move = max(move, _NOTICEABLE_SHARE_OF_PEAK * (1 if is_share else highest))
        if forms.counts_steps(name):
            move = 1 if name.startswith("boundary") else max(move, 1)
        if move > reach[name]:
            continue
        others = [other for other in (value + move, value - move) if other >= 0]
        moved = (solver.settle(freed.pinned(name, other)) for other in others)
        if any(each and not evidence.goes_negative(each, solver.rows, allowance) for each in moved):
            loose.append(name)
    return loose


def with_paired_length(trial: Trial, rows: Rows, facts: Facts, loose: list[str]) -> list[str]:
    """Until a cosine ends, each other floor has its own length, though that moves less."""
    ramp = LastRamp.of(trial)
    if ramp is None or ramp.shape != "cosine" or ramp.final not in loose:
        return loose
    length = trial.numbers[ramp.length]
    is_open = length != facts.length and (1 - _NOTICEABLE) * length > rows.steps[-1]
    return [*loose, ramp.length] if is_open else loose


def sentences(trial: Trial, solver: Solver, facts: Facts, loose: list[str]) -> list[str]:
    """A short sentence on each thing that is open."""
    rows, form, numbers = solver.rows, trial.form, trial.numbers
    last = int(rows.steps[-1] + rows.delay)
    shape = form.shape if isinstance(form, WarmedDecay) else form.shapes[-1]
    said = []
    if isinstance(form, WarmedDecay):
        is_rising = shape == "constant" or form.join == "product"
        if is_rising and numbers.get("warmup", -1) + form.held >= last:
            said.append(
                "The log ends in the warm-up: it fixes the slope, not the peak or the rest."
            )
            loose = [name for name in loose if name not in ("warmup", "peak")]
            shape = "warmup"
        if form.warmup is None and rows.steps[0] > 1 and rows.convention == "step":
            first = rows.steps[0] + rows.numbered_from
            said.append(f"The log begins at step {first:,.0f}, and shows no warm-up before.")
    ramp = LastRamp.of(trial)
    if ramp is not None and ramp.is_open(last) and ramp.length in loose:
        curve = "A line fixes only its slope" if shape == "linear" else "The decay shows no end"
        said.append(f"{curve}, so the length and the floor are open: set run.length.")
        loose = [name for name in loose if name not in (ramp.length, ramp.final)]
    # A log that is written every so many steps may stop that far short of the end.
    spacing = rows.steps[-1] - rows.steps[max(len(rows) - 2, 0)]
    if facts.length is None or last + spacing + 1 < facts.length:
        if shape in ("constant", "steps"):
            said.append(f"A plateau says nothing of a cooldown or a drop after step {last:,}.")
        elif shape not in (*forms.RAMPS, "warmup") and facts.length is None:
            said.append("The curve has no end, so it does not show the run's length.")
    if rows.convention == "first" and isinstance(form, WarmedDecay) and form.held:
        said.append("The log has one rate for each epoch, which is taken to hold throughout it.")
    if evidence.has_doubtful_stairs(trial, rows):
        said.append("The stairs are no larger than the log's rounding, but no smooth decay fits.")
    elif shape not in ("constant", "steps", "warmup") and _has_barely_fallen(rows):
        said.append("The rate has fallen by only a few units of rounding, so the shape is open.")
    words = list(dict.fromkeys(_WORDS[name.partition(".")[0]] for name in loose if name in numbers))
    if words:
        said.append(f"The rows permit other values of {', '.join(words)}.")
    return said


def _has_barely_fallen(rows: Rows) -> bool:
    decay = rows[rows.summit[1] :]
    return len(decay.leaps) == 0 and 0 < len(decay.ticks) < _TICKS_THAT_SHOW_A_SHAPE
