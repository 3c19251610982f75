"""The three laws summed term by term, and runs that follow one of them."""

import numpy as np

import lingsched

PEAK = 3e-4
TRUE = {"L0": 2.5, "A": 0.6, "a": 0.42, "B": 500.0, "C": 1.5, "b": 0.7, "g": 0.6}


def plan(rate, length=24_000, optimizer=None, **run):
    config = {"run": {"length": length, **run}, "schedules": {"learning_rate": rate}}
    return lingsched.from_dict({**config, "optimizer": optimizer}).Instantiate()


def trapezoid(decay="20%", peak=PEAK, **more):
    return {"cls": "WarmupStableDecay", "peak": peak, "warmup": 500, "decay": decay, **more}


def cosine(peak=PEAK):
    return {"cls": "WarmupCosineDecay", "peak": peak, "warmup": 500, "final": peak / 10}


def history(lr, t):
    """`lr[k]`, `d[k]` and `S(t) - S(k - 1)`, for k from 0 to t."""
    lr = lr[: t + 1]
    return lr, -np.diff(lr, prepend=0), np.cumsum(lr[::-1])[::-1]


def multi_power_gain(lr, t, C, b, g):
    lr, d, distance = history(lr, t)
    return np.sum(d * (1 - (1 + C * np.maximum(lr, 1e-30) ** -g * distance) ** -b))


def momentum_gain(lr, t, lam):
    total = m = 0
    for k in range(int(np.argmax(lr)) + 1, t + 1):
        m = lam * m + lr[k - 1] - lr[k]
        total += m
    return total


def convex_gain(lr, t):
    lr, _, distance = history(lr, t)
    return -np.sum(lr[lr > 0] ** 2 / distance[lr > 0])


def rates(plan):
    return plan["learning_rate"](np.arange(plan.total_steps + 1))


def losses(plan, steps, n=TRUE):
    lr = rates(plan)
    gains = np.array([multi_power_gain(lr, t, n["C"], n["b"], n["g"]) for t in steps])
    return n["L0"] + n["A"] * np.cumsum(lr)[steps] ** -n["a"] - n["B"] * gains


def write_log(path, steps, **columns):
    rows = zip(steps, *columns.values(), strict=True)
    lines = [",".join(["step", *columns]), *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines) + "\n")
    return path


def run(plan, folder, name="run.csv", until=None):
    """A plan, and a log of its validation loss and rate at 60 steps."""
    steps = np.linspace(0, plan.total_steps, 61)[1:].astype(int)
    steps = steps[steps <= (until or plan.total_steps)]
    return plan, write_log(
        folder / name, steps, lr=rates(plan)[steps], val_loss=losses(plan, steps)
    )
