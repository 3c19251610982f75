"""Scores a trial: its cost in digits, and whether it is plausible.

The search minimizes the cost. The plausibility checks catch fits that match the rows only by
exploiting their tolerance.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lingsched.analysis.inferring import forms
from lingsched.analysis.inferring.fitting import Trial
from lingsched.analysis.inferring.forms import WarmupDecay
from lingsched.analysis.inferring.rows import Rows
from lingsched.plan.round_numbers import count_digits, round_both_ways

MAX_PARAMETER_DIGITS = 12
_PARAMETER_COST = 4
"""In digits. An extra parameter pays off if it shortens the others by more than this."""

_OFF_BY_ONE_COST = 3 * _PARAMETER_COST

_DEFAULTS = {"start": 0, "final": 0, "to": 0, "growth": 1, "decay": 1}

_MAX_STEPS = 1e10


@dataclass(frozen=True)
class RunFacts:
    """What is known about the run, which determines the step counts that are round.

    Attributes:
        length: The number of steps in the run.
        epoch: The number of steps in an epoch.
        log_end: If `length` is unknown, the run's length assuming that the log is complete.
        is_epoch_nominal: Whether `epoch` only stands in for an unknown length, so that a plan must
            not count steps.
    """

    length: int | None = None
    epoch: Fraction | None = None
    log_end: float | None = None
    is_epoch_nominal: bool = False

    def whole_epochs(self, steps: float) -> int | None:
        """The number of epochs in `steps`, or None if that is not a whole number."""
        if self.epoch is None or self.epoch <= 1:
            return None
        count = round(steps / self.epoch)
        if count > 0 and (math.ceil(count * self.epoch) == steps or steps == float(self.epoch)):
            return count
        return None

    def digits(self, steps: float) -> float:
        """The cost of a step count in digits. The run's length is free, and epochs win a tie."""
        epochs = self.whole_epochs(steps)
        if steps in (self.length, self.log_end):
            return 0
        if epochs is None:
            return count_digits(steps)
        return min(count_digits(steps), count_digits(epochs) - 0.5)

    def roundest_step(self, low: float, high: float) -> float:
        """The roundest whole step above `low` and at most `high`."""
        for count in range(1, MAX_PARAMETER_DIGITS):
            for step in self.steps_near(high, count):
                if low < step <= high:
                    return step
        return math.floor(high)

    def steps_near(self, steps: float, count: int) -> list[float]:
        """The nearest whole steps on either side with `count` digits, in epochs or in steps."""
        near = [float(step) for step in round_both_ways(steps, count, whole=True)]
        if self.epoch is None or self.epoch <= 1:
            return near
        # Epochs are allowed one more digit, since a run with epochs seldom counts in steps.
        epochs = [
            *round_both_ways(steps / self.epoch, count, whole=True),
            *round_both_ways(steps / self.epoch, count + 1, whole=True),
        ]
        return [float(math.ceil(int(each) * self.epoch)) for each in epochs] + near


def _non_default_names(trial: Trial) -> list[str]:
    """The names of the parameters that a config must state."""
    return [name for name, value in trial.parameters.items() if value != default_value(name)]


def parameter_count(trial: Trial, facts: RunFacts) -> int:
    """How many parameters were inferred from the log."""
    return len(_non_default_names(trial)) + (_extra_period(trial, facts) > 0)


def min_parameter_count(trial: Trial) -> int:
    """A lower bound on `parameter_count`, since any other parameter may round to its default."""
    return sum(default_value(name) is None for name in trial.parameters)


def min_cost(trial: Trial) -> float:
    """A lower bound on `cost` after the parameters have been rounded."""
    return _form_cost(trial) + (_PARAMETER_COST + 0.5) * min_parameter_count(trial)


def cost(trial: Trial, rows: Rows, facts: RunFacts) -> float:
    """The length of a plan in digits, plus penalties for unlikely features."""
    total = _form_cost(trial)
    if _ends_one_step_late(trial, facts):
        total += _OFF_BY_ONE_COST
    if facts.length is not None and trial.parameters.get("length", 0) > facts.length:
        total += _PARAMETER_COST  # A decay seldom outlasts its run.
    if period := _extra_period(trial, facts):
        total += _PARAMETER_COST + facts.digits(period)
    for name in _non_default_names(trial):
        value = trial.parameters[name]
        count = max(facts.digits(value), 0.5) if forms.is_step_count(name) else count_digits(value)
        total += _PARAMETER_COST + count
    return total


def _extra_period(trial: Trial, facts: RunFacts) -> float:
    """The hold period, or 0 if it is one epoch or is already a geometric decay's parameter."""
    form = trial.form
    period = form.hold_period if isinstance(form, WarmupDecay) and form.shape != "geometric" else 0
    return 0 if period == float(facts.epoch or 0) else period


def _ends_one_step_late(trial: Trial, facts: RunFacts) -> bool:
    """Whether the decay ends one step after the run, which suggests the wrong step numbering."""
    return facts.length is not None and trial.parameters.get("length") == facts.length + 1


def _form_cost(trial: Trial) -> float:
    """A small cost that breaks ties in favour of simpler and more common forms."""
    form = trial.form
    if not isinstance(form, WarmupDecay):
        return len(form.shapes)
    unusual = [
        form.shape in ("one_minus_sqrt", "exponential", "inverse_time"),
        form.warmup == "logarithmic",
        form.join not in ("follows", "plateau") and form.shape != "steps",
        form.hold_period > 0,
    ]
    return 0.75 * sum(unusual)


def default_value(name: str) -> float | None:
    """The value that a parameter has if the config omits it, or None if it is required."""
    return _DEFAULTS.get(name.partition(".")[0])


def contradicts_rounding(trial: Trial, rows: Rows) -> bool:
    """Whether the log changes by one rounding unit where the trial does not move the same way.

    A constant 0.00015 is within tolerance of both 0.0001 and 0.0002, but would always be logged as
    the same one.
    """
    unit_changes = rows.unit_changes
    if rows.has_uncertain_steps or len(unit_changes) == 0:
        return False
    pairs = rows[np.concatenate([unit_changes - 1, unit_changes])]
    before, after = forms.predict(trial.form, trial.parameters, pairs).reshape(2, -1)
    logged = rows.rates[unit_changes] - rows.rates[unit_changes - 1]
    return bool(np.any(np.sign(after - before) != np.sign(logged)))


def may_be_rounding_stairs(trial: Trial, rows: Rows) -> bool:
    """Whether the trial has holds or drops that could also come from rounding a smooth curve."""
    form = trial.form
    # A log of each epoch's first rate is always assumed to be held, whatever its values.
    is_held = isinstance(form, WarmupDecay) and form.hold_period > 0 and rows.convention != "first"
    if not isinstance(form, WarmupDecay) or not (is_held or form.shape == "steps"):
        return False
    first = 0 if form.holds_warmup or form.warmup is None else rows.peak_range[0]
    return not np.any(rows.large_changes > first)


def is_false_hold(trial: Trial, rows: Rows) -> bool:
    """Whether a held decay only imitates another schedule.

    One that begins before step 0 is a smooth decay that was logged in mid-epoch. One that has a
    parameter for each rate would fit any evenly spaced drops.
    """
    form = trial.form
    if not isinstance(form, WarmupDecay) or form.hold_period == 0:
        return False
    lists_rates = form.shape != "geometric" and len(_non_default_names(trial)) > len(rows.changes)
    return lists_rates or trial.parameters.get("begin", 0) < 0


def has_diverged(trial: Trial, rows: Rows) -> bool:
    """Whether the fit flattened a curve by pushing a step count beyond any real run's length."""
    steps = [abs(value) for name, value in trial.parameters.items() if forms.is_step_count(name)]
    return bool(max(steps, default=0) > max(_MAX_STEPS, 100 * rows.steps[-1]))


def has_negative_rate(trial: Trial, rows: Rows, tolerance: float = 0) -> bool:
    """Whether the trial has a negative rate although the log has none."""
    rates = [value for name, value in trial.parameters.items() if forms.is_learning_rate(name)]
    return bool(min(rates) < -tolerance and rows.rates.min() >= 0)
