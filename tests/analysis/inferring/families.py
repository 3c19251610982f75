"""Random plans of each family that `infer` covers, logs of them, and shared test helpers."""

import random

import numpy as np

import lingsched
from lingsched import analysis
from lingsched.analysis import Log

COSINE = {"cls": "WarmupCosineDecay", "peak": 3e-4, "warmup": 173, "final": 2.5e-5}


def _linear(start, limit):
    return {"cls": "Linear", "start": start, "limit": limit}


def families(rng):
    """A run's length, and a schedule of each family for it."""
    length = rng.choice([2000, 5000, 12000, 7813, 30000])
    peak = rng.choice([3e-4, 1e-3, 2.5e-5, 0.1, 7.14e-4])
    warmup = rng.choice([100, 200, 250, 173])
    final = rng.choice([0, float(f"{peak / 10:.3g}"), 1e-6])
    start = rng.choice([0, 0, 1e-6])
    epoch = rng.choice([100, 125, 143])
    half, fifth = length // 2, length // 5
    tenth, hundredth = float(f"{peak / 10:.3g}"), float(f"{peak / 100:.3g}")

    rise = {"start": start, "to": peak, "length": warmup}
    ramp = _linear([0, start], [warmup, peak])
    named = {"peak": peak, "warmup": warmup, "final": final, "start": start}
    wave = {"cls": "Cosine", "initial_value": peak, "final_value": final, "total_steps": length}
    drops = {"boundaries": [half, length - fifth], "values": [peak, tenth, hundredth]}
    stairs = {"cls": "PiecewiseConstant", **drops}
    cycles = {"cls": "CosineRestarts", "peak": peak, "final": final, "period": fifth}
    geometric = {"cls": "ExponentialDecay", "initial": peak, "rate": 0.9, "every": 500}

    def phases(*rest):
        return {"cls": "Phases", "phases": [rise, *rest]}

    def multiplied(decay):
        return {"cls": "Product", "schedules": [_linear([0, 0.001], [warmup, 1]), decay]}

    def overridden(decay, first=ramp, cls="Spliced"):
        return {"cls": cls, "boundaries": [warmup], "schedules": [first, decay]}

    logarithm = {"cls": "Logarithmic", "start": [0, start], "limit": [warmup, peak]}
    shape = rng.choice(["linear", "cosine", "one_minus_sqrt"])
    return length, {
        "constant": ramp,
        "line": phases({"to": final}),
        "cosine": {"cls": "WarmupCosineDecay", **named},
        "bare cosine": wave,
        "polynomial": phases({"to": final, "shape": "polynomial", "power": rng.choice([0.9, 2])}),
        "inverse root": phases({"shape": "inverse_sqrt"}),
        "exponential": overridden(geometric | {"begin": warmup}),
        "staircase": geometric | {"staircase": True, "every": epoch},
        "steps": multiplied(stairs),
        "trapezoid": {"cls": "WarmupStableDecay", "decay": fifth, "shape": shape, **named},
        "restarts": cycles | {"growth": rng.choice([1, 2]), "decay": rng.choice([1, 0.5])},
        "warmed restarts": overridden(cycles, cls="Piecewise"),
        "logarithmic": overridden(_linear([warmup, peak], [length, final]), logarithm),
        "held": {"cls": "Held", "schedule": {"cls": "WarmupCosineDecay", **named}, "every": 50},
        "multiplied": multiplied(wave),
        "multiplied and held": multiplied({"cls": "Held", "schedule": wave, "every": epoch}),
        "overridden": overridden(wave),
        "phases": phases(
            {"to": tenth, "until": half, "shape": "cosine"}, {}, {"to": 0, "length": fifth}
        ),
        "phases with a jump": phases({"until": half}, {"start": tenth, "to": hundredth}),
    }


NAMES = list(families(random.Random(0))[1])


def build(schedule, length):
    config = {"version": 1, "run": {"length": length}, "schedules": {"learning_rate": schedule}}
    return lingsched.from_dict(config).Instantiate()["learning_rate"]


def rounded_log(steps, rates, style):
    """A log whose rates were rounded by a format such as `.3g`."""
    return Log(steps, np.array([float(format(rate, style)) for rate in rates]))


def random_log(name, seed, style=None):
    """A schedule, its run's length, and a log at a random spacing, numbering and rounding."""
    rng = random.Random(f"{name} {seed}")
    length, schedules = families(rng)
    schedule = build(schedules[name], length)
    spacing = rng.choice([1, 5, 10, 20])
    base = rng.choice([0, 1])
    steps = np.arange(rng.choice([base, spacing]), length + base, spacing)
    style = style or rng.choice([".3g", ".4g", ".7g", ".8f"])
    return schedule, length, rounded_log(steps, schedule(steps - base), style)


def csv_log(tmp_path, steps, rates, style):
    path = tmp_path / "log.csv"
    rows = (f"{step},{rate:{style}}\n" for step, rate in zip(steps, rates, strict=True))
    path.write_text("step,lr\n" + "".join(rows))
    return analysis.read_log(path)


def schedule_of(params):
    return params.Instantiate()["learning_rate"]


def config_of(params):
    return lingsched.to_dict(params)["schedules"]["learning_rate"]


def cosine_decay(done, peak, final):
    return final + (peak - final) * (1 + np.cos(np.pi * np.clip(done, 0, 1))) / 2


def warmup_cosine(steps, peak, warmup, length):
    wave = (1 + np.cos(np.pi * (steps - warmup) / (length - warmup))) / 2
    return np.where(steps < warmup, peak * steps / warmup, peak * (0.1 + 0.9 * wave))
