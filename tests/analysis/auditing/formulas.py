"""The plan of these tests, and its formula written out apart from the library."""

import numpy as np

import lingsched

CONFIG = """
run: {length: 1000}
schedules:
  learning_rate: {cls: WarmupCosineDecay, peak: 1e-3, warmup: 100}
"""
T = np.arange(0, 1000, 10)  # The steps that are logged.


def plan_of(overrides=(), run=None, **fields):
    rate = fields or {"cls": "WarmupCosineDecay", "peak": 1e-3, "warmup": 100}
    config = {"run": run or {"length": 1000}, "schedules": {"learning_rate": rate}}
    return lingsched.from_dict(config, overrides).Instantiate()


def cosine(steps, peak=1e-3, warmup=100, length=1000, final=0, climbs=False):
    steps = np.maximum(steps, 0)
    progress = (steps - warmup) / (length - warmup)
    if not climbs:
        progress = np.minimum(progress, 1)
    decay = final + (peak - final) * (1 + np.cos(np.pi * progress)) / 2
    return np.where(steps < warmup, peak * steps / warmup, decay)


def csv(steps, form="{:.8g}", counter="step", **columns):
    lines = [",".join([counter, *columns])]
    for step, *rates in zip(steps, *columns.values(), strict=True):
        lines.append(",".join([str(step), *(form.format(float(rate)) for rate in rates)]))
    return "\n".join(lines) + "\n"
