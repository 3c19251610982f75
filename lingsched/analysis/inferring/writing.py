"""Writes a form and its numbers as the catalogue's schedules."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lingsched.analysis.inferring import forms
from lingsched.analysis.inferring.forms import Numbers, Phased, WarmedDecay
from lingsched.analysis.inferring.roundest import Facts
from lingsched.analysis.inferring.rows import Rows
from lingsched.analysis.inferring.solving import Trial
from lingsched.plan.round_numbers import digits, nearest

Config = dict[str, Any]

_DIGITS_WITHOUT_NOISE = 12


def schedule_config(trial: Trial, facts: Facts, rows: Rows) -> Config:
    """The schedule as plain data. It leaves to the run a length that is the run's."""
    if rows.delay:
        undelayed = schedule_config(trial, replace(facts, length=None), replace(rows, delay=0))
        wait = {"cls": "Constant", "value": _first_rate(trial)}
        boundaries = [amount(rows.delay, facts)]
        return {"cls": "Piecewise", "boundaries": boundaries, "schedules": [wait, undelayed]}
    # Step 1 is step 0 under another numbering, which the audit may choose.
    writer = _Writer(
        trial.numbers, facts, has_step_zero=rows.steps[0] <= 1 or rows.widths is not None
    )
    if isinstance(trial.form, Phased):
        return writer.phases(trial.form)
    return writer.warmed_decay(trial.form)


def amount(steps: float, facts: Facts) -> float | str:
    """A number of steps, in epochs if it is a whole number of them."""
    epochs = facts.whole_epochs(steps)
    if epochs is not None:
        return "1 epoch" if epochs == 1 else f"{epochs} epochs"
    return int(steps) if steps % 1 == 0 else steps


def _first_rate(trial: Trial) -> float:
    [rate] = trial.form.at(np.zeros(1), trial.numbers)
    return nearest(rate, _DIGITS_WITHOUT_NOISE)


@dataclass
class _Writer:
    numbers: Numbers
    facts: Facts
    has_step_zero: bool

    def warmed_decay(self, form: WarmedDecay) -> Config:
        if form.warmup is None:
            return self._held_decay(form)
        if form.held and form.holds_warmup:
            unheld = WarmedDecay(form.shape, form.warmup, form.join)
            return self._held(self.warmed_decay(unheld), form.held)
        if form.join == "product":
            return {"cls": "Product", "schedules": [self._warmup(form, 1), self._held_decay(form)]}
        if form.join in ("follows", "plateau") and not form.held:
            named = self._named(form)
            if named is not None:
                return named
        end = self._amount(self.numbers["warmup"])
        warmup = self._warmup(form, self.numbers.get("top", self.numbers["peak"]))
        # `CosineRestarts` has no field for a later beginning.
        counts_anew = form.shape == "restarts" and form.join == "follows"
        return {
            "cls": "Piecewise" if counts_anew else "Spliced",
            "boundaries": [end],
            "schedules": [warmup, self._held_decay(form)],
        }

    def phases(self, form: Phased) -> Config:
        phases = []
        for index, shape in enumerate(form.shapes):
            phase: Config = {
                name: self.numbers[f"{name}.{index}"]
                for name in ("start", "to", "power")
                if f"{name}.{index}" in self.numbers
            }
            if shape not in ("constant", "linear"):
                phase["shape"] = shape
            if f"until.{index}" in self.numbers:
                phase["until"] = self._amount(self.numbers[f"until.{index}"])
            phases.append(phase)
        if phases[-1] == {}:
            phases.pop()  # The last value holds anyway.
        elif set(phases[-1]) == {"start"}:
            phases[-1]["length"] = 1
        return {"cls": "Phases", "phases": phases}

    def _amount(self, steps: float) -> float | str:
        return amount(steps, self.facts)

    def _held(self, schedule: Config, period: float) -> Config:
        return {"cls": "Held", "schedule": schedule, "every": self._amount(period)}

    def _held_decay(self, form: WarmedDecay) -> Config:
        decay = self._decay(form)
        if not form.held:
            return decay
        if form.shape == "geometric" and form.begin(self.numbers) % form.held == 0:
            return decay | {"staircase": True}
        return self._held(decay, form.held)

    def _warmup(self, form: WarmedDecay, top: float) -> Config:
        return {
            "cls": "Linear" if form.warmup == "linear" else "Logarithmic",
            "start": [0, self.numbers["start"]],
            "limit": [self._amount(self.numbers["warmup"]), top],
        }

    def _named(self, form: WarmedDecay) -> Config | None:
        """The one schedule that has both the warm-up and the decay, if the catalogue has it."""
        numbers = self.numbers
        if form.shape == "constant":
            return self._warmup(form, numbers["peak"])
        if form.warmup != "linear":
            return None
        warmup = self._amount(numbers["warmup"])
        rise = {"start": numbers["start"], "to": numbers["peak"], "length": warmup}
        if form.shape == "inverse_sqrt" and form.join == "follows":
            if self.facts.length is not None:
                return {"cls": "Phases", "phases": [rise, {"shape": "inverse_sqrt"}]}
            # This schedule has step 1's rate at step 0.
            if numbers["start"] == 0 and not self.has_step_zero:
                peak = numbers["peak"]
                return {"cls": "LinearRampupSqrtDecay", "peak": peak, "warmup_steps": warmup}
        if form.shape not in forms.RAMPS:
            return None
        ends_with_run = numbers["length"] == self.facts.length
        length = None if ends_with_run else self._amount(numbers["length"])
        shape = {"shape": form.shape, "power": numbers.get("power")}
        if form.join == "follows" and form.shape != "cosine":
            fall = {"to": numbers["final"], "until": length, **shape}
            return {"cls": "Phases", "phases": [rise, fall]}
        fields = {name: numbers[name] for name in ("peak", "start", "final")}
        common = {"warmup": warmup, "length": length, **fields}
        if form.join == "follows":
            return {"cls": "WarmupCosineDecay", **common}
        decay = self._amount(numbers["length"] - numbers["begin"])
        return {"cls": "WarmupStableDecay", "decay": decay, **shape, **common}

    def _decay(self, form: WarmedDecay) -> Config:
        """The decay alone, which has its peak until it begins."""
        numbers, shape = self.numbers, form.shape
        peak = numbers["peak"]
        begin = self._amount(form.begin(numbers))
        if shape in forms.RAMPS:
            return self._ramp(form, begin)
        if shape == "constant":
            return {"cls": "Constant", "value": peak}
        if shape == "steps":
            return {
                "cls": "PiecewiseConstant",
                "boundaries": [self._amount(step) for step in forms.listed(numbers, "boundary")],
                "values": [peak, *forms.listed(numbers, "value")],
            }
        if shape == "restarts":
            fields = {name: numbers[name] for name in ("peak", "final", "growth", "decay")}
            return {"cls": "CosineRestarts", "period": self._amount(numbers["period"]), **fields}
        if shape == "inverse_sqrt":
            multiplier = nearest(peak * math.sqrt(form.begin(numbers)), _DIGITS_WITHOUT_NOISE)
            if digits(multiplier) <= digits(peak) + 2:
                return {"cls": "SqrtDecay", "warmup_steps": begin, "multiplier": multiplier}
            root = {"begin": begin, "every": begin, "rate": 1, "power": 0.5}
            return {"cls": "InverseTimeDecay", "initial": peak, **root}
        common = {"initial": peak, "begin": begin, "every": self._amount(numbers["every"])}
        if shape == "geometric":
            return {"cls": "ExponentialDecay", "rate": numbers["rate"], **common}
        return {"cls": "InverseTimeDecay", "rate": 1, "power": numbers["power"], **common}

    def _ramp(self, form: WarmedDecay, begin: float | str) -> Config:
        shape = form.shape
        peak, final = self.numbers["peak"], self.numbers["final"]
        length = self._amount(self.numbers["length"])
        points = {"start": [begin, peak], "limit": [length, final]}
        if shape == "linear":
            return {"cls": "Linear", **points}
        if shape == "exponential":
            return {"cls": "Exponential", **points}
        if shape == "polynomial":
            power = self.numbers["power"]
            return {"cls": "Polynomial", "power": power, "origin": "limit", **points}
        # Beside a warm-up in a list, `Interpolated` is saved on one line, and `Cosine` on four.
        if shape == "cosine" and begin == 0 and form.warmup is None:
            values = {"initial_value": peak, "final_value": final}
            return {"cls": "Cosine", "total_steps": length, **values}
        return {"cls": "Interpolated", "points": list(points.values()), "shape": shape}
