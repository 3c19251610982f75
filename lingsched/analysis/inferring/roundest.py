"""Chooses the roundest numbers that the rows permit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

from lingsched.analysis.inferring import evidence, forms, warmups
from lingsched.analysis.inferring.forms import WarmedDecay
from lingsched.analysis.inferring.last_ramp import LastRamp
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Solver, Trial
from lingsched.plan.round_numbers import digits, neighbours

_MOST_DIGITS = 12
_COST_OF_A_NUMBER = 4
"""In digits. So one more number is worth it if it makes the others shorter by more than this."""

_COST_OF_THE_UNLIKELY = 3 * _COST_OF_A_NUMBER
_NEAR_THE_END = 0.05
"""A ramp that is fitted to end within this share of the log's end may well end just there."""

_DEFAULTS = {"start": 0, "final": 0, "to": 0, "growth": 1, "decay": 1}
_HIGHEST_FLOOR = 0.15
_TIGHTEST = 1 / 16
"""The share of the audit's slack that one rounding to float32 takes."""

_CHANGES_THAT_SHOW_PRECISION = 20


@dataclass(frozen=True)
class Facts:
    """What is known of the run.

    Attributes:
        length: Its number of steps.
        epoch: That of an epoch.
        log_end: If its length is not known, the length that it has if the log is complete.
    """

    length: int | None = None
    epoch: Fraction | None = None
    log_end: float | None = None

    def whole_epochs(self, steps: float) -> int | None:
        """The number of epochs that end at this step, if any do."""
        if self.epoch is None or self.epoch <= 1:
            return None
        count = round(steps / self.epoch)
        if count > 0 and (math.ceil(count * self.epoch) == steps or steps == float(self.epoch)):
            return count
        return None

    def digits(self, steps: float) -> float:
        """The digits of a number of steps. Whole epochs win a tie."""
        epochs = self.whole_epochs(steps)
        if steps in (self.length, self.log_end):
            return 0
        if epochs is None:
            return digits(steps)
        return min(digits(steps), digits(epochs) - 0.5)

    def roundest_step(self, low: float, high: float) -> float:
        """The roundest whole step above `low` and at most `high`."""
        for count in range(1, _MOST_DIGITS):
            for step in self.steps_near(high, count):
                if low < step <= high:
                    return step
        return math.floor(high)

    def steps_near(self, steps: float, count: int) -> list[float]:
        """The whole steps on either side that have so many digits, in epochs or in steps."""
        near = [float(step) for step in neighbours(steps, count, whole=True)]
        if self.epoch is None or self.epoch <= 1:
            return near
        # Whole epochs are a digit ahead, since a run that has them seldom counts in steps.
        epochs = [
            *neighbours(steps / self.epoch, count, whole=True),
            *neighbours(steps / self.epoch, count + 1, whole=True),
        ]
        return [float(math.ceil(int(each) * self.epoch)) for each in epochs] + near


def written_numbers(trial: Trial) -> list[str]:
    """The names of the numbers that a config must state."""
    return [name for name, value in trial.numbers.items() if value != _default(name)]


def count_of_numbers(trial: Trial, facts: Facts) -> int:
    """How many numbers were taken from the log."""
    return len(written_numbers(trial)) + (_own_period(trial, facts) > 0)


def least_cost(trial: Trial) -> float:
    """The least that `cost` can be after the numbers have been rounded."""
    needed = [name for name in trial.numbers if _default(name) is None]
    return _cost_of_form(trial) + _COST_OF_A_NUMBER * len(needed) + len(needed) / 2


def cost(trial: Trial, rows: Rows, facts: Facts) -> float:
    """How long a plan is, in digits. One that is unlikely counts as longer."""
    total = _cost_of_form(trial)
    if _just_outlasts_the_run(trial, facts):
        total += _COST_OF_THE_UNLIKELY
    if facts.length is not None and trial.numbers.get("length", 0) > facts.length:
        total += _COST_OF_A_NUMBER  # A decay seldom outlasts its run.
    if period := _own_period(trial, facts):
        total += _COST_OF_A_NUMBER + facts.digits(period)
    for name in written_numbers(trial):
        value = trial.numbers[name]
        count = max(facts.digits(value), 0.5) if forms.counts_steps(name) else digits(value)
        total += _COST_OF_A_NUMBER + count
    return total


def rounded(trial: Trial, solver: Solver, facts: Facts) -> Trial | None:
    """The form with round numbers and whole steps, or None if it has no such numbers."""
    found = _rounded_together(trial, solver, facts)
    if found is not None:
        return found
    warmed = _with_round_warmup(trial, solver.rows, facts)
    return None if warmed is None else _rounded_together(warmed, solver, facts)


def _with_round_warmup(trial: Trial, rows: Rows, facts: Facts) -> Trial | None:
    """The trial with a warm-up that is settled for good by its own rows.

    A round slope puts rows halfway between two roundings, as 112.5 is. That leaves so thin a sliver
    of numbers that a fit of the whole curve may miss it.
    """
    form, (first, _) = trial.form, rows.summit
    if not isinstance(form, WarmedDecay) or form.warmup is None or first == 0:
        return None
    if form.join not in ("follows", "plateau") or form.shape == "constant":
        return None
    numbers = {name: trial.numbers[name] for name in ("peak", "start", "warmup")}
    rise = Solver(rows[: first + 1])
    settled = rise.settle(
        Trial(replace(form, shape="constant", join="follows"), numbers, (*numbers,))
    )
    found = None if settled is None else _round_all(settled, rise, facts)
    if found is None:
        return None
    for name, value in found.numbers.items():
        trial = trial.pinned(name, value)
    return trial


def _rounded_together(trial: Trial, solver: Solver, facts: Facts) -> Trial | None:
    form = trial.form
    if isinstance(form, WarmedDecay) and form.shape == "one_minus_sqrt" and "begin" in trial.free:
        # This shape begins upright, so a fit cannot slide its beginning past a row.
        begin = round(trial.numbers["begin"])
        trial = solver.settle(trial.pinned("begin", begin)) or trial
    settled = solver.settle(trial)
    if settled is None:
        return None
    # The audit allows for a run in float32. Rows that are more exact tell more digits apart.
    worst = float(solver.errors(settled).max())
    rows = solver.rows
    is_exact = rows.widths is None and not rows.is_blurred
    if 3 * worst < 1 and is_exact and len(rows.changes) >= _CHANGES_THAT_SHOW_PRECISION:
        tight = Solver(solver.rows)
        tight.tighten(max(3 * worst, _TIGHTEST))
        found = _round_from_any_start(settled, tight, facts)
        if found is not None:
            return found
    return _round_from_any_start(settled, solver, facts)


def _own_period(trial: Trial, facts: Facts) -> float:
    """The period of holding, or 0 if it is an epoch or is among a geometric decay's numbers."""
    form = trial.form
    held = form.held if isinstance(form, WarmedDecay) and form.shape != "geometric" else 0
    return 0 if held == float(facts.epoch or 0) else held


def _just_outlasts_the_run(trial: Trial, facts: Facts) -> bool:
    """A decay that ends a step after the run has been read with the wrong numbering."""
    return facts.length is not None and trial.numbers.get("length") == facts.length + 1


def _cost_of_form(trial: Trial) -> float:
    """Breaks ties in favour of the plainer and more usual form."""
    form = trial.form
    if not isinstance(form, WarmedDecay):
        return len(form.shapes)
    unusual = [
        form.shape in ("one_minus_sqrt", "exponential", "inverse_time"),
        form.warmup == "logarithmic",
        form.join not in ("follows", "plateau") and form.shape != "steps",
        form.held > 0,
    ]
    return 0.75 * sum(unusual)


def _default(name: str) -> float | None:
    return _DEFAULTS.get(name.partition(".")[0])


def _round_from_any_start(trial: Trial, solver: Solver, facts: Facts) -> Trial | None:
    """A round value for one number may leave another no whole step, so there are several tries."""
    for starts in _starts(trial, solver, facts):
        settled = filter(None, map(solver.settle, starts))
        found = list(filter(None, (_round_all(start, solver, facts) for start in settled)))
        if found:
            return min(found, key=lambda each: cost(each, solver.rows, facts))
    return None


def _starts(trial: Trial, solver: Solver, facts: Facts) -> Iterator[list[Trial]]:
    """The trial with some choices made, from the likeliest on. Those in one list compete."""
    steps = solver.rows.steps
    ramp = LastRamp.of(trial)
    if ramp is not None and facts.length is not None:
        yield [ramp.ending_at(facts.length)]
    if ramp is not None and ramp.is_open(0) and math.isfinite(ramp.step_of(0)):
        likely = [ramp.ending_at_level(0)]
        # Only a ramp that is nearly down is taken to end with the log.
        if ramp.step_of(_HIGHEST_FLOOR * solver.rows.rates.max()) <= steps[-1]:
            next_row = 2 * steps[-1] - steps[-2]
            likely.append(ramp.ending_at(facts.roundest_step(steps[-1], next_row + 1)))
        yield likely
        yield ramp.round_ends(steps[-1], float(solver.rows.slack[-1]))
        yield [ramp.ending_at(math.floor(ramp.step_of(0)))]
    yield from warmups.open_ends(trial, steps[-1])
    end = facts.log_end
    if ramp is not None and end and abs(trial.numbers[ramp.length] / end - 1) < _NEAR_THE_END:
        yield [ramp.ending_at(end), trial]
    else:
        yield [trial]
    if ramp is not None and ramp.shape == "cosine" and trial.numbers[ramp.length] > steps[-1]:
        yield ramp.usual_floors(steps[-1])
    for name in filter(forms.counts_steps, trial.free):
        trial = trial.pinned(name, round(trial.numbers[name]))
    yield [trial]


def _round_all(trial: Trial, solver: Solver, facts: Facts) -> Trial | None:
    """Pins whichever number can have the fewest digits, fits the others again, and so on."""
    reach = solver.reach(trial)
    refused: set[tuple[str, float]] = set()
    for count in range(_MOST_DIGITS + 1):
        # Powers come first: a run's length is often unround, and a power seldom is.
        for name in sorted(trial.free, key=lambda name: not name.startswith("power")):
            for value in _candidates(name, trial.numbers[name], count, facts):
                if (name, value) in refused or abs(value - trial.numbers[name]) > reach[name]:
                    continue
                settled = solver.settle(trial.pinned(name, value))
                if settled is not None and not _is_worse(settled, trial, name, solver.rows):
                    trial = settled
                    reach = solver.reach(trial)
                    break
                refused.add((name, value))
    if trial.free or evidence.goes_negative(trial, solver.rows):
        return None
    if evidence.sits_on_an_edge(trial, solver.rows) or evidence.has_run_away(trial, solver.rows):
        return None
    return trial


def _is_worse(pinned: Trial, before: Trial, name: str, rows: Rows) -> bool:
    """Whether pinning a number has made a rate negative, or put the plan on an edge."""
    if forms.is_level(name) and pinned.numbers[name] < 0 <= rows.rates.min():
        return True
    return evidence.sits_on_an_edge(pinned, rows) and not evidence.sits_on_an_edge(before, rows)


def _candidates(name: str, value: float, count: int, facts: Facts) -> list[float]:
    if count == 0:
        default = _default(name)
        return [] if default is None else [default]
    if forms.counts_steps(name):
        return [step for step in facts.steps_near(value, count) if step > 0]
    return neighbours(value, count)
