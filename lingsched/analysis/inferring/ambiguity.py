"""Finds and describes what a log does not determine about the plan inferred from it."""

from dataclasses import replace

import numpy as np

from lingsched.analysis.inferring import forms, scoring
from lingsched.analysis.inferring.fitting import Solver, Trial
from lingsched.analysis.inferring.forms import WarmupDecay
from lingsched.analysis.inferring.round_parameters import LastRamp
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.scoring import RunFacts

_AMBIGUITY_RTOL = 0.01
"""A parameter is ambiguous if the rows still match after this relative change in it."""

_MIN_MOVE_FRACTION_OF_PEAK = 1e-3
_MIN_UNIT_CHANGES_FOR_SHAPE = 5

_DESCRIPTIONS = {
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


def ambiguous_parameters(trial: Trial, solver: Solver, facts: RunFacts) -> list[str]:
    """The names of the parameters that could differ noticeably. For a boundary, one step counts."""
    form = trial.form
    ramp = LastRamp.of(trial)
    known = []
    ambiguous = []
    if ramp is not None and trial.parameters[ramp.length] == facts.length:
        known.append(ramp.length)
    elif ramp is not None and ramp.is_unfinished(solver.rows.steps[-1]):
        # Length and floor can change together, by more than a local fit would find.
        known += [ramp.length, ramp.final]
        if (1 - _AMBIGUITY_RTOL) * ramp.step_at_rate(0) > solver.rows.steps[-1]:
            ambiguous += known
    if isinstance(form, WarmupDecay) and form.shape == "geometric":
        known.append("every")
    all_free = replace(trial, free=tuple(name for name in trial.parameters if name not in known))
    max_moves = solver.max_moves(all_free)
    highest = float(np.abs(solver.rows.rates).max())
    tolerance = float(solver.rows.tolerance.min())
    for name in all_free.free:
        value = trial.parameters[name]
        move = _AMBIGUITY_RTOL * abs(value)
        if forms.is_learning_rate(name):
            is_fraction = (
                name == "start" and isinstance(form, WarmupDecay) and form.join == "product"
            )
            move = max(move, _MIN_MOVE_FRACTION_OF_PEAK * (1 if is_fraction else highest))
        if forms.is_step_count(name):
            move = 1 if name.startswith("boundary") else max(move, 1)
        if move > max_moves[name]:
            continue
        others = [other for other in (value + move, value - move) if other >= 0]
        # A free fit may stray to a negative rate where a rate of 0 matches too.
        starts = [all_free, _with_zero_rates_fixed(all_free)]
        moved = (solver.refine(each.with_fixed(name, other)) for each in starts for other in others)
        if any(
            each and not scoring.has_negative_rate(each, solver.rows, tolerance) for each in moved
        ):
            ambiguous.append(name)
    return ambiguous


def _with_zero_rates_fixed(trial: Trial) -> Trial:
    zeros = [
        name for name in filter(forms.is_learning_rate, trial.free) if not trial.parameters[name]
    ]
    return replace(trial, free=tuple(name for name in trial.free if name not in zeros))


def with_cosine_length(
    trial: Trial, rows: Rows, facts: RunFacts, ambiguous: list[str]
) -> list[str]:
    """Adds an unfinished cosine's length if its floor is ambiguous.

    Each floor implies a different length, even if the difference is below the threshold.
    """
    ramp = LastRamp.of(trial)
    if ramp is None or ramp.shape != "cosine" or ramp.final not in ambiguous:
        return ambiguous
    length = trial.parameters[ramp.length]
    is_ambiguous = length != facts.length and (1 - _AMBIGUITY_RTOL) * length > rows.steps[-1]
    return [*ambiguous, ramp.length] if is_ambiguous else ambiguous


def describe(trial: Trial, solver: Solver, facts: RunFacts, ambiguous: list[str]) -> list[str]:
    """One sentence for each thing that the log does not determine."""
    rows, form, parameters = solver.rows, trial.form, trial.parameters
    last = int(rows.steps[-1] + rows.delay)
    shape = form.shape if isinstance(form, WarmupDecay) else form.shapes[-1]
    sentences = []
    if isinstance(form, WarmupDecay):
        is_rising = shape == "constant" or form.join == "product"
        if is_rising and parameters.get("warmup", -1) + form.hold_period >= last:
            sentences.append(
                "The log ends in the warm-up, so it determines the slope, "
                "but not the peak or the decay."
            )
            ambiguous = [name for name in ambiguous if name not in ("warmup", "peak")]
            shape = "warmup"
        if form.warmup is None and rows.steps[0] > 1 and rows.convention == "step":
            first = rows.steps[0] + rows.numbered_from
            sentences.append(
                f"The log begins at step {first:,.0f}. The values before it are extrapolated, with "
                "no warm-up: check them before you train from step 0."
            )
    ramp = LastRamp.of(trial)
    if ramp is not None and ramp.is_unfinished(last) and ramp.length in ambiguous:
        cause = "shows only the decay's slope" if shape == "linear" else "ends during the decay"
        sentences.append(
            f"The log {cause}, so the length and the floor are ambiguous: set run.length."
        )
        ambiguous = [name for name in ambiguous if name not in (ramp.length, ramp.final)]
    # A log written every n steps may stop up to n steps before the run ends.
    spacing = rows.steps[-1] - rows.steps[max(len(rows) - 2, 0)]
    if facts.length is None or last + spacing + 1 < facts.length:
        if shape in ("constant", "steps"):
            end = "its last epoch" if facts.is_epoch_nominal else f"step {last:,}"
            sentences.append(f"The log cannot rule out a cooldown or a drop after {end}.")
        elif shape not in (*forms.RAMPS, "warmup") and facts.length is None:
            sentences.append("The curve has no end, so it does not show the run's length.")
    if rows.convention == "first" and isinstance(form, WarmupDecay) and form.hold_period:
        sentences.append("The log has one rate per epoch, which is assumed constant in that epoch.")
    if scoring.may_be_rounding_stairs(trial, rows):
        sentences.append(
            "The stairs are no larger than the log's rounding, but no smooth decay fits."
        )
    elif shape not in ("constant", "steps", "warmup") and _has_barely_fallen(rows):
        sentences.append(
            "The rate has fallen by only a few rounding units, so the shape is ambiguous."
        )
    kinds = [name.partition(".")[0] for name in ambiguous if name in parameters]
    if facts.is_epoch_nominal:  # Every drop is between two epochs.
        kinds = [kind for kind in kinds if kind != "boundary"]
    descriptions = list(dict.fromkeys(_DESCRIPTIONS[kind] for kind in kinds))
    if descriptions:
        sentences.append(f"The log also fits other values of {', '.join(descriptions)}.")
    return sentences


def _has_barely_fallen(rows: Rows) -> bool:
    decay = rows[rows.peak_range[1] :]
    if len(decay.large_changes) > 0:
        return False
    return 0 < len(decay.unit_changes) < _MIN_UNIT_CHANGES_FOR_SHAPE
