"""Replaces fitted parameters with the roundest values that still match every row.

Parameters are fixed one at a time, and the others are refitted. A log may end before its last ramp
or its warm-up does, so several likely ends are tried as starting points.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lingsched.analysis.inferring import forms, scoring
from lingsched.analysis.inferring.fitting import Solver, Trial
from lingsched.analysis.inferring.forms import WarmupDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.scoring import MAX_PARAMETER_DIGITS, RunFacts, cost, default_value
from lingsched.plan.round_numbers import MAX_DIGITS, count_digits, round_both_ways, round_to_digits

_TIME_EXPONENTS = {"linear": 1, "one_minus_sqrt": 0.5}
"""The shapes that decay as a power of time, so that any point on the curve could be the end."""

_ROUND_STEPS = np.unique(np.outer(10.0 ** np.arange(11), np.arange(1, 100)))
_FLOOR_DECADES = 4
_MAX_END_CANDIDATES = 3

_LOG_END_RTOL = 0.05
"""If a ramp's fitted end is this close to the log's end, the log's end is tried too."""

_MAX_FLOOR_FRACTION = 0.15
_MIN_TOLERANCE_FRACTION = 1 / 16
"""The fraction of the audit's tolerance that one rounding to float32 takes."""

_MIN_CHANGES_TO_TIGHTEN = 20
_PEAK_CANDIDATES = 5


@dataclass(frozen=True)
class LastRamp:
    """The ramp at the end of a trial. The log may stop before the ramp does.

    Attributes:
        trial: The whole trial.
        shape: The ramp's shape.
        begin: The step at which the ramp starts.
        length: The name of the parameter for its last step.
        final: The name of the parameter for its last rate.
    """

    trial: Trial
    shape: str
    begin: float
    length: str
    final: str

    @classmethod
    def of(cls, trial: Trial) -> "LastRamp | None":
        """The trial's last ramp, or None if it ends in something else."""
        form, parameters = trial.form, trial.parameters
        if isinstance(form, WarmupDecay):
            ramp = cls(trial, form.shape, form.begin(parameters), "length", "final")
        else:
            index = len(form.shapes) - 1
            begin = parameters.get(f"until.{index - 1}", 0)
            ramp = cls(trial, form.shapes[index], begin, f"until.{index}", f"to.{index}")
        return ramp if ramp.length in parameters and ramp.final in parameters else None

    def is_unfinished(self, last_step: float) -> bool:
        """Whether the ramp decays, and rows up to `last_step` cannot determine where it ends."""
        if self.shape not in _TIME_EXPONENTS:
            return False
        return bool(self.trial.parameters[self.length] >= last_step - 1 and self._height() > 0)

    def step_at_rate(self, level: float) -> float:
        """The step at which an unfinished ramp would reach the rate `level`."""
        fraction = 1 + (self.trial.parameters[self.final] - level) / self._height()
        span = self.trial.parameters[self.length] - self.begin
        return float(
            self.begin + span * np.maximum(fraction, 0) ** (1 / _TIME_EXPONENTS[self.shape])
        )

    def ending_at(self, step: float) -> Trial:
        """The trial with its end fixed at `step`. The curve is preserved if the shape allows."""
        parameters = dict(self.trial.parameters)
        if self.shape in _TIME_EXPONENTS:
            fraction = np.divide(step - self.begin, parameters[self.length] - self.begin)
            parameters[self.final] += float(
                self._height() * (1 - fraction ** _TIME_EXPONENTS[self.shape])
            )
        return replace(self.trial, parameters=parameters).with_fixed(self.length, step)

    def ending_at_rate(self, level: float) -> Trial:
        """The trial with its final rate fixed at `level`. Preserves an unfinished ramp's curve."""
        parameters = self.trial.parameters | {self.length: self.step_at_rate(level)}
        return replace(self.trial, parameters=parameters).with_fixed(self.final, level)

    def round_ends(self, last_step: float, tolerance: float) -> list[Trial]:
        """Trials with the roundest pairs of length and floor that end after `last_step`."""
        zero = self.step_at_rate(0)
        level = self.ending_at(last_step).parameters[self.final]
        if not 0 < level < math.inf:
            return []
        decades = math.floor(math.log10(level)) - np.arange(_FLOOR_DECADES)
        floors = np.outer(10.0**decades, np.arange(1, 10)).ravel()
        steps = np.union1d(_ROUND_STEPS, np.round([self.step_at_rate(floor) for floor in floors]))

        def digit_count(end: Trial) -> int:
            final = end.parameters[self.final]
            counts = (
                n
                for n in range(1, MAX_DIGITS)
                if abs(round_to_digits(final, n) - final) <= tolerance
            )
            # The floor counts twice: a floor is usually round, and a run's length often is not.
            return count_digits(end.parameters[self.length]) + 2 * next(counts, MAX_DIGITS)

        # Among equally round ends, the latest comes first.
        later = steps[(steps > last_step) & (steps < zero)][::-1]
        return sorted(map(self.ending_at, later.tolist()), key=digit_count)[:_MAX_END_CANDIDATES]

    def usual_floors(self, last_step: float) -> list[Trial]:
        """Cosines with floors of 0 and a tenth of the peak, and the same rate at `last_step`."""
        form, parameters = self.trial.form, self.trial.parameters
        peak, rate = form.at(np.array([self.begin, last_step]), parameters)
        ends = []
        for floor in (0.0, round_to_digits(peak / 10, 2)):
            progress = np.arccos(2 * (rate - floor) / (peak - floor) - 1) / np.pi
            end = {self.length: float(self.begin + (last_step - self.begin) / progress)}
            if progress > 0:
                ends.append(
                    replace(self.trial, parameters=parameters | end).with_fixed(self.final, floor)
                )
        return ends

    def _height(self) -> np.float64:
        """The ramp's height. A phase has no parameter for its first rate, so it is evaluated."""
        form, parameters = self.trial.form, self.trial.parameters
        if isinstance(form, WarmupDecay):
            return np.float64(parameters["peak"] - parameters["final"])
        step = (self.begin + parameters[self.length]) / 2
        [halfway] = form.at(np.array([step]), parameters)
        return np.float64(
            (halfway - parameters[self.final]) / (1 - 0.5 ** _TIME_EXPONENTS[self.shape])
        )


def rounded(trial: Trial, solver: Solver, facts: RunFacts) -> Trial | None:
    """The trial with round parameters and whole steps, or None if no such values match."""
    found = _round_jointly(trial, solver, facts)
    if found is not None:
        return found
    with_warmup = _with_round_warmup(trial, solver.rows, facts)
    return None if with_warmup is None else _round_jointly(with_warmup, solver, facts)


def _with_round_warmup(trial: Trial, rows: Rows, facts: RunFacts) -> Trial | None:
    """The trial with its warm-up rounded and fixed using only the warm-up's rows, or None.

    A round slope puts rows exactly on rounding ties, such as 112.5. The feasible region is then so
    narrow that a fit of the whole curve may miss it.
    """
    form, (first, _) = trial.form, rows.peak_range
    if not isinstance(form, WarmupDecay) or form.warmup is None or first == 0:
        return None
    if form.join not in ("follows", "plateau") or form.shape == "constant":
        return None
    parameters = {name: trial.parameters[name] for name in ("peak", "start", "warmup")}
    rise = Solver(rows[: first + 1])
    refined = rise.refine(
        Trial(replace(form, shape="constant", join="follows"), parameters, (*parameters,))
    )
    found = None if refined is None else _round_greedily(refined, rise, facts)
    if found is None:
        return None
    for name, value in found.parameters.items():
        trial = trial.with_fixed(name, value)
    return trial


def _round_jointly(trial: Trial, solver: Solver, facts: RunFacts) -> Trial | None:
    form = trial.form
    if isinstance(form, WarmupDecay) and form.shape == "one_minus_sqrt" and "begin" in trial.free:
        # This shape starts with an infinite slope, so a fit cannot move `begin` past a row.
        begin = round(trial.parameters["begin"])
        trial = solver.refine(trial.with_fixed("begin", begin)) or trial
    refined = solver.refine(trial)
    if refined is None:
        return None
    # The audit's tolerance allows for float32. If the rows are more precise, a tighter tolerance
    # resolves more digits.
    max_residual = float(solver.residuals(refined).max())
    rows = solver.rows
    is_exact = rows.widths is None and not rows.has_uncertain_steps
    if 3 * max_residual < 1 and is_exact and len(rows.changes) >= _MIN_CHANGES_TO_TIGHTEN:
        tight = Solver(solver.rows)
        tight.tighten(max(3 * max_residual, _MIN_TOLERANCE_FRACTION))
        found = _round_from_any_start(refined, tight, facts)
        if found is not None:
            return found
    return _round_from_any_start(refined, solver, facts)


def _round_from_any_start(trial: Trial, solver: Solver, facts: RunFacts) -> Trial | None:
    """Tries several starts, since one round value may leave a step count no integer that fits."""
    for starts in _starting_points(trial, solver, facts):
        refined = filter(None, map(solver.refine, starts))
        found = list(filter(None, (_round_greedily(start, solver, facts) for start in refined)))
        if found:
            return min(found, key=lambda each: cost(each, solver.rows, facts))
    return None


def _starting_points(trial: Trial, solver: Solver, facts: RunFacts) -> Iterator[list[Trial]]:
    """Yields groups of partly fixed trials, the likeliest first. A group competes on cost."""
    steps = solver.rows.steps
    ramp = LastRamp.of(trial)
    if ramp is not None and facts.length is not None:
        yield [ramp.ending_at(facts.length)]
    if ramp is not None and ramp.is_unfinished(0) and math.isfinite(ramp.step_at_rate(0)):
        likely = [ramp.ending_at_rate(0)]
        # Assume that a ramp ends with the log only if it has almost fully decayed.
        if ramp.step_at_rate(_MAX_FLOOR_FRACTION * solver.rows.rates.max()) <= steps[-1]:
            next_row = 2 * steps[-1] - steps[-2]
            ends = {steps[-1], facts.roundest_step(steps[-1], next_row + 1)}
            likely += map(ramp.ending_at, sorted(ends, reverse=True))
        yield likely
        yield ramp.round_ends(steps[-1], float(solver.rows.tolerance[-1]))
        yield [ramp.ending_at(math.floor(ramp.step_at_rate(0)))]
    yield from _unfinished_warmup_ends(trial, steps[-1])
    end = facts.log_end
    if ramp is not None and end and abs(trial.parameters[ramp.length] / end - 1) < _LOG_END_RTOL:
        yield [ramp.ending_at(end), trial]
    else:
        yield [trial]
    if ramp is not None and ramp.shape == "cosine" and trial.parameters[ramp.length] > steps[-1]:
        yield ramp.usual_floors(steps[-1])
    for name in filter(forms.is_step_count, trial.free):
        trial = trial.with_fixed(name, round(trial.parameters[name]))
    yield [trial]


def _round_greedily(trial: Trial, solver: Solver, facts: RunFacts) -> Trial | None:
    """Fixes the parameter that can have the fewest digits, refits the others, and repeats."""
    max_moves = solver.max_moves(trial)
    rejected: set[tuple[str, float]] = set()
    for count in range(MAX_PARAMETER_DIGITS + 1):
        # Round powers first: a power is usually round, and a run's length often is not.
        for name in sorted(trial.free, key=lambda name: not name.startswith("power")):
            for value in _round_values(name, trial.parameters[name], count, facts):
                move = abs(value - trial.parameters[name])
                if (name, value) in rejected or move > max_moves[name]:
                    continue
                refined = solver.refine(trial.with_fixed(name, value))
                if refined is not None and not _is_worse(refined, trial, name, solver.rows):
                    trial = refined
                    max_moves = solver.max_moves(trial)
                    break
                rejected.add((name, value))
    if trial.free or scoring.has_negative_rate(trial, solver.rows):
        return None
    if scoring.contradicts_rounding(trial, solver.rows) or scoring.has_diverged(trial, solver.rows):
        return None
    return trial


def _is_worse(after: Trial, before: Trial, name: str, rows: Rows) -> bool:
    """Whether fixing a parameter made a rate negative, or contradicted the log's rounding."""
    if forms.is_learning_rate(name) and after.parameters[name] < 0 <= rows.rates.min():
        return True
    contradicts = scoring.contradicts_rounding(after, rows)
    return contradicts and not scoring.contradicts_rounding(before, rows)


def _round_values(name: str, value: float, count: int, facts: RunFacts) -> list[float]:
    if count == 0:
        default = default_value(name)
        return [] if default is None else [default]
    if forms.is_step_count(name):
        return [step for step in facts.steps_near(value, count) if step > 0]
    return round_both_ways(value, count)


def _unfinished_warmup_ends(trial: Trial, last_step: float) -> Iterator[list[Trial]]:
    """Yields ends for an unfinished linear warm-up: one-digit peaks, then the lowest peak."""
    form, parameters = trial.form, trial.parameters
    if form != WarmupDecay("constant", "linear") or not parameters["warmup"] >= last_step - 1:
        return
    start, peak = parameters["start"], parameters["peak"]
    if not 0 < peak > start:
        return
    ends = []
    level = peak
    for _ in range(_PEAK_CANDIDATES):
        level = max(round_both_ways(level * (1 + 1e-9), 1), default=level)
        end = {"warmup": parameters["warmup"] * (level - start) / (peak - start)}
        ends.append(replace(trial, parameters=parameters | end).with_fixed("peak", level))
    yield [trial, *ends]
    yield [trial.with_fixed("warmup", math.ceil(last_step))]
