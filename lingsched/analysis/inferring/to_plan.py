"""Converts a trial to a plan of the catalogue's schedules, and validates that with the audit."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lingsched.analysis.auditing import tolerance
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.verdict import read_complete_rows
from lingsched.analysis.inferring import forms, scoring
from lingsched.analysis.inferring.fitting import Trial
from lingsched.analysis.inferring.forms import Parameters, Phased, WarmupDecay
from lingsched.analysis.inferring.rows import Rows, readings, steps_per_epoch
from lingsched.analysis.inferring.scoring import RunFacts
from lingsched.errors import ConfigError
from lingsched.hyperparams import checking, plain
from lingsched.logs import Log
from lingsched.plan import Plan
from lingsched.plan.round_numbers import count_digits, round_to_digits
from lingsched.run import Run

MIN_ROWS_PER_PARAMETER = 3
"""With fewer rows, a plan would merely list the points."""

Config = dict[str, Any]

_SIGNIFICANT_DIGITS = 12


class Validator:
    """Converts trials to plans, and audits them against one log.

    Attributes:
        log: The log.
        name: The plan's name for the schedule.
        readings: The log's rows under each logging convention.
        facts: The lengths of the run and of an epoch, as far as the run or the log states them.
    """

    def __init__(self, log: Log, run: Run, name: str) -> None:
        self.log = log
        self.name = name
        self._run = run
        self.readings = list(readings(log, np.maximum(tolerance.slack(log), sys.float_info.min)))
        is_nominal = log.epochs is not None and log.epochs.is_nominal
        length = run.total_steps or (None if is_nominal else log.stated_length)
        self.facts = RunFacts(length, steps_per_epoch(run), is_epoch_nominal=is_nominal)
        if self.facts.length is None and log.epochs is None:
            before_last, last = self.readings[0].steps[-2:]
            end = self.facts.roundest_step(last - 1, 2 * last - before_last)
            self.facts = replace(self.facts, log_end=end)

    def has_enough_rows(self, trial: Trial) -> bool:
        """Whether the log has enough rows for the trial's parameter count."""
        count = scoring.parameter_count(trial, self.facts)
        return MIN_ROWS_PER_PARAMETER * count <= len(self.readings[0])

    def params(self, trial: Trial, rows: Rows, facts: RunFacts | None = None) -> Plan.Params:
        """The plan of a trial that was fitted to these rows."""
        facts = facts or self.facts
        run: dict[str, Any] = plain.to_plain(self._run.params)
        if self._run.total_steps is None and facts.length is not None:
            run["length"] = _duration(facts.length, facts)
        schedule = _schedule_config(trial, facts, rows)
        config = {"run": run, "schedules": {self.name: schedule}}
        params: Plan.Params = checking.from_plain(config, Plan.Params)
        return params

    def audit_readings(self, trial: Trial, rows: Rows) -> list[Reading]:
        """The audit's readings, the best first. Empty if the parameters make no valid schedule."""
        try:
            schedule = self.params(trial, rows).Instantiate()[self.name]
        except ConfigError:
            return []
        # This is the audit without its slow search for the cause of a departure.
        _, found = read_complete_rows(schedule, self.log, factor=1)
        return found

    def matches(self, trial: Trial, rows: Rows) -> bool:
        """Whether the audit accepts a trial."""
        if self.facts.is_epoch_nominal and not _is_in_whole_epochs(trial, self.facts):
            return False
        return any(reading.matches for reading in self.audit_readings(trial, rows))


def _is_in_whole_epochs(trial: Trial, facts: RunFacts) -> bool:
    """Whether the trial holds for epochs of any length, and does not imitate a place in them."""
    steps = [value for name, value in trial.parameters.items() if forms.is_step_count(name)]
    is_logarithmic = isinstance(trial.form, WarmupDecay) and trial.form.warmup == "logarithmic"
    return not is_logarithmic and all(step == 0 or facts.whole_epochs(step) for step in steps)


def _schedule_config(trial: Trial, facts: RunFacts, rows: Rows) -> Config:
    """The schedule as plain data. A length that equals the run's is omitted."""
    if rows.delay:
        undelayed = _schedule_config(trial, replace(facts, length=None), replace(rows, delay=0))
        wait = {"cls": "Constant", "value": _first_rate(trial)}
        boundaries = [_duration(rows.delay, facts)]
        return {"cls": "Piecewise", "boundaries": boundaries, "schedules": [wait, undelayed]}
    # Step 1 is step 0 under another numbering, which the audit may choose.
    builder = _ConfigBuilder(
        trial.parameters, facts, has_step_zero=rows.steps[0] <= 1 or rows.widths is not None
    )
    if isinstance(trial.form, Phased):
        phases = builder.phases(trial.form)
        # A trainer that logs an epoch's first rate keeps it for the epoch.
        is_held = rows.convention == "first" and facts.whole_epochs(float(facts.epoch or 0))
        return {"cls": "Held", "schedule": phases, "every": "1 epoch"} if is_held else phases
    return builder.warmup_decay(trial.form)


def _duration(steps: float, facts: RunFacts) -> float | str:
    """A step count as a config value: in epochs if it is a whole number of epochs."""
    epochs = facts.whole_epochs(steps)
    if epochs is not None:
        return "1 epoch" if epochs == 1 else f"{epochs} epochs"
    if facts.is_epoch_nominal and facts.epoch and steps:
        return f"{steps / facts.epoch:.12g} epochs"
    return int(steps) if steps % 1 == 0 else steps


def _first_rate(trial: Trial) -> float:
    [rate] = trial.form.at(np.zeros(1), trial.parameters)
    return round_to_digits(rate, _SIGNIFICANT_DIGITS)


@dataclass
class _ConfigBuilder:
    parameters: Parameters
    facts: RunFacts
    has_step_zero: bool

    def warmup_decay(self, form: WarmupDecay) -> Config:
        if form.warmup is None:
            return self._held_decay(form)
        if form.hold_period and form.holds_warmup:
            unheld = WarmupDecay(form.shape, form.warmup, form.join)
            return self._held(self.warmup_decay(unheld), form.hold_period)
        if form.join == "product":
            return {"cls": "Product", "schedules": [self._warmup(form, 1), self._held_decay(form)]}
        if form.join in ("follows", "plateau") and not form.hold_period:
            named = self._named(form)
            if named is not None:
                return named
        end = self._duration(self.parameters["warmup"])
        warmup = self._warmup(form, self.parameters.get("top", self.parameters["peak"]))
        # `CosineRestarts` has no field for a start step, so `Piecewise` shifts it.
        restarts_clock = form.shape == "restarts" and form.join == "follows"
        return {
            "cls": "Piecewise" if restarts_clock else "Spliced",
            "boundaries": [end],
            "schedules": [warmup, self._held_decay(form)],
        }

    def phases(self, form: Phased) -> Config:
        phases = []
        for index, shape in enumerate(form.shapes):
            phase: Config = {
                name: self.parameters[f"{name}.{index}"]
                for name in ("start", "to", "power")
                if f"{name}.{index}" in self.parameters
            }
            if shape not in ("constant", "linear"):
                phase["shape"] = shape
            if f"until.{index}" in self.parameters:
                phase["until"] = self._duration(self.parameters[f"until.{index}"])
            phases.append(phase)
        if phases[-1] == {}:
            phases.pop()  # The last value holds anyway.
        elif set(phases[-1]) == {"start"}:
            phases[-1]["length"] = "1 epoch" if self.facts.is_epoch_nominal else 1
        return {"cls": "Phases", "phases": phases}

    def _duration(self, steps: float) -> float | str:
        return _duration(steps, self.facts)

    def _held(self, schedule: Config, period: float) -> Config:
        return {"cls": "Held", "schedule": schedule, "every": self._duration(period)}

    def _held_decay(self, form: WarmupDecay) -> Config:
        decay = self._decay(form)
        if not form.hold_period:
            return decay
        if form.shape == "geometric" and form.begin(self.parameters) % form.hold_period == 0:
            return decay | {"staircase": True}
        return self._held(decay, form.hold_period)

    def _warmup(self, form: WarmupDecay, top: float) -> Config:
        return {
            "cls": "Linear" if form.warmup == "linear" else "Logarithmic",
            "start": [0, self.parameters["start"]],
            "limit": [self._duration(self.parameters["warmup"]), top],
        }

    def _named(self, form: WarmupDecay) -> Config | None:
        """The catalogue's single schedule for both the warm-up and the decay, or None."""
        parameters = self.parameters
        if form.shape == "constant":
            return self._warmup(form, parameters["peak"])
        if form.warmup != "linear":
            return None
        warmup = self._duration(parameters["warmup"])
        rise = {"start": parameters["start"], "to": parameters["peak"], "length": warmup}
        if form.shape == "inverse_sqrt" and form.join == "follows":
            if self.facts.length is not None:
                return {"cls": "Phases", "phases": [rise, {"shape": "inverse_sqrt"}]}
            # This schedule has step 1's rate at step 0.
            if parameters["start"] == 0 and not self.has_step_zero:
                peak = parameters["peak"]
                return {"cls": "LinearRampupSqrtDecay", "peak": peak, "warmup_steps": warmup}
        if form.shape not in forms.RAMPS:
            return None
        ends_with_run = parameters["length"] == self.facts.length
        length = None if ends_with_run else self._duration(parameters["length"])
        shape = {"shape": form.shape, "power": parameters.get("power")}
        if form.join == "follows" and form.shape != "cosine":
            fall = {"to": parameters["final"], "until": length, **shape}
            return {"cls": "Phases", "phases": [rise, fall]}
        fields = {name: parameters[name] for name in ("peak", "start", "final")}
        common = {"warmup": warmup, "length": length, **fields}
        if form.join == "follows":
            return {"cls": "WarmupCosineDecay", **common}
        decay = self._duration(parameters["length"] - parameters["begin"])
        return {"cls": "WarmupStableDecay", "decay": decay, **shape, **common}

    def _decay(self, form: WarmupDecay) -> Config:
        """The decay without the warm-up. It stays at its peak until it starts."""
        parameters, shape = self.parameters, form.shape
        peak = parameters["peak"]
        begin = self._duration(form.begin(parameters))
        if shape in forms.RAMPS:
            return self._ramp(form, begin)
        if shape == "constant":
            return {"cls": "Constant", "value": peak}
        if shape == "steps":
            return {
                "cls": "PiecewiseConstant",
                "boundaries": [
                    self._duration(step) for step in forms.list_values(parameters, "boundary")
                ],
                "values": [peak, *forms.list_values(parameters, "value")],
            }
        if shape == "restarts":
            fields = {name: parameters[name] for name in ("peak", "final", "growth", "decay")}
            return {
                "cls": "CosineRestarts",
                "period": self._duration(parameters["period"]),
                **fields,
            }
        if shape == "inverse_sqrt":
            multiplier = round_to_digits(
                peak * math.sqrt(form.begin(parameters)), _SIGNIFICANT_DIGITS
            )
            # The multiplier depends on the number of steps, and so on the length of an epoch.
            if (
                count_digits(multiplier) <= count_digits(peak) + 2
                and not self.facts.is_epoch_nominal
            ):
                return {"cls": "SqrtDecay", "warmup_steps": begin, "multiplier": multiplier}
            root = {"begin": begin, "every": begin, "rate": 1, "power": 0.5}
            return {"cls": "InverseTimeDecay", "initial": peak, **root}
        common = {"initial": peak, "begin": begin, "every": self._duration(parameters["every"])}
        if shape == "geometric":
            return {"cls": "ExponentialDecay", "rate": parameters["rate"], **common}
        return {"cls": "InverseTimeDecay", "rate": 1, "power": parameters["power"], **common}

    def _ramp(self, form: WarmupDecay, begin: float | str) -> Config:
        shape = form.shape
        peak, final = self.parameters["peak"], self.parameters["final"]
        length = self._duration(self.parameters["length"])
        points = {"start": [begin, peak], "limit": [length, final]}
        if shape == "linear":
            return {"cls": "Linear", **points}
        if shape == "exponential":
            return {"cls": "Exponential", **points}
        if shape == "polynomial":
            power = self.parameters["power"]
            return {"cls": "Polynomial", "power": power, "origin": "limit", **points}
        # Beside a warm-up in a list, `Interpolated` is saved on one line, and `Cosine` on four.
        if shape == "cosine" and begin == 0 and form.warmup is None:
            values = {"initial_value": peak, "final_value": final}
            return {"cls": "Cosine", "total_steps": length, **values}
        return {"cls": "Interpolated", "points": list(points.values()), "shape": shape}
