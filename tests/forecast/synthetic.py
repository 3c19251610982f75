"""The law summed term by term, and runs that follow it."""

import numpy as np

import lingsched

PEAK = 3e-4
TRUE = {"L0": 2.5, "A": 18.0, "a": 0.42, "B": 0.15, "C": 0.06, "b": 0.7, "g": 0.6}


def plan(rate, length=24_000, optimizer=None, **run):
    config = {"run": {"length": length, **run}, "schedules": {"learning_rate": rate}}
    return lingsched.from_dict({**config, "optimizer": optimizer}).Instantiate()


def trapezoid(decay="20%", peak=PEAK, **more):
    return {"cls": "WarmupStableDecay", "peak": peak, "warmup": 500, "decay": decay, **more}


def cosine(peak=PEAK):
    return {"cls": "WarmupCosineDecay", "peak": peak, "warmup": 500, "final": peak / 10}


def gain(lr, t, C, b, g):
    lr = lr[: t + 1]
    drops, distance = -np.diff(lr**0.85, prepend=0), np.cumsum(lr[::-1])[::-1]
    terms = drops * (1 - (1 + C * np.maximum(lr, 1e-30) ** -g * distance) ** -b)
    return terms.sum() * (lr.sum() / 1e4) ** -0.1


def rates(plan):
    return plan["learning_rate"](np.arange(plan.total_steps + 1))


def losses(plan, steps, n=TRUE):
    lr = rates(plan) / rates(plan).max()
    gains = np.array([gain(lr, t, n["C"], n["b"], n["g"]) for t in steps])
    return n["L0"] + n["A"] * np.cumsum(lr**0.7)[steps] ** -n["a"] - n["B"] * gains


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
