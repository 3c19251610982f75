"""Seeded plans that use every way of depending on the run."""

import lingsched

_UNITS = ["steps", "%", "examples", "tokens", "epochs"]
_STEPS_PER_UNIT = {"steps": 1, "%": 10, "examples": 1 / 16, "tokens": 1 / 128, "epochs": 100}


def amount(random, low, high, units=_UNITS):
    """Returns an amount of about `low` to `high` steps, in a random unit."""
    unit = random.choice(units)
    decimals = 2 if unit == "epochs" else 0
    return f"{random.uniform(low, high) / _STEPS_PER_UNIT[unit]:.{decimals}f} {unit}"


def _run(random):
    run = {
        "length": amount(random, 950, 1050, ["steps", "examples", "tokens", "epochs"]),
        "batch_size": 16,
        "tokens_per_example": 8,
        "examples_per_epoch": 1600,
    }
    if random.random() < 0.4:
        run["batch_size"] = [{"size": 16, "until": amount(random, 500, 700)}, {"size": 20}]
    if random.random() < 0.4:
        run["batch_ramp"] = {"start": 8, "increment": 2, "over": amount(random, 100, 250)}
    return run


def _planned(random):
    warmup, decay = amount(random, 20, 100), amount(random, 100, 250)
    period = amount(random, 60, 200, ["steps", "%"])
    cosine = {"cls": "WarmupCosineDecay", "peak": 1e-3, "warmup": warmup, "final": 1e-4}
    phases = [
        {"start": 0, "to": 2e-3, "length": warmup},
        {},
        {"to": 1e-5, "length": decay, "shape": "exponential"},
    ]
    in_tokens = {**cosine, "warmup": amount(random, 20, 100, ["%", "tokens"])}
    options = [
        cosine,
        {"cls": "WarmupStableDecay", "peak": 1e-3, "warmup": warmup, "decay": decay, "final": 1e-5},
        {"cls": "Phases", "phases": phases},
        {"cls": "Transformer", "warmup_steps": warmup},
        {"cls": "CosineRestarts", "peak": 1e-2, "final": 1e-4, "period": period},
        {"cls": "Held", "schedule": cosine, "every": period},
        {"cls": "Paced", "schedule": in_tokens},
        {"cls": "PiecewiseConstant", "boundaries": [decay, "80%"], "values": [1, 0.1, 0.01]},
        {"cls": "Piecewise", "boundaries": [decay], "schedules": [{"cls": "Constant"}, cosine]},
    ]
    return random.choice(options)


def _rate(random):
    planned = _planned(random)
    plateau = {"cls": "DevBased", "window": amount(random, 20, 60, ["steps", "%"])}
    lowered = {"cls": "Product", "schedules": [planned, plateau]}
    floor = {"cls": "Linear", "start": [0, 5e-4], "limit": ["100%", 1e-5]}
    floored = {"cls": "CombinedMaximum", "schedules": [lowered, floor]}
    return random.choice([planned, planned, planned, lowered, floored])


def plan(random):
    """A plan's Params, of about a thousand steps."""
    points = [[0, 0.95], [amount(random, 200, 400), 0.85], [random.choice(["90%", "100%"]), 0.95]]
    schedules = {
        "learning_rate": _rate(random),
        "momentum": {"cls": "Interpolated", "points": points},
    }
    config = {"run": _run(random), "schedules": schedules, "optimizer": {"name": "sgd"}}
    return lingsched.from_dict(config)
