"""One schedule in each library: 2,000 steps of warm-up, and a cosine to 10% at 100,000."""

import math
from typing import Any

from lingsched import schedule

PEAK, WARMUP, LENGTH = 1e-3, 2000, 100_000
FINAL, STEP = PEAK / 10, 50_000

LINGVO = f"""
import sys
import tensorflow as tf
from lingvo.core import py_utils, schedule
parts = [
    schedule.LinearSchedule.Params().Set(start=(0, 0.0), limit=({WARMUP}, {PEAK})),
    schedule.CosineSchedule.Params().Set(
        initial_value={PEAK}, final_value={FINAL}, total_steps={LENGTH - WARMUP}
    ),
]
s = schedule.PiecewiseSchedule.Params().Set(boundaries=[{WARMUP}], schedules=parts).Instantiate()
for count in sys.stdin:
    with py_utils.GlobalStepContext({STEP}):
        print([s.Value() for _ in range(int(count))][-1].numpy(), flush=True)
"""


def ours() -> schedule.BaseSchedule:
    """In lingsched."""
    p = schedule.WarmupCosineDecay.Params()
    return p.Set(peak=PEAK, warmup=WARMUP, final=FINAL, length=LENGTH).Instantiate()


def in_keras() -> Any:
    """In Keras."""
    from keras.optimizers import schedules

    return schedules.CosineDecay(0.0, LENGTH - WARMUP, 0.1, warmup_target=PEAK, warmup_steps=WARMUP)


def in_optax() -> Any:
    """In optax."""
    import optax

    return optax.warmup_cosine_decay_schedule(0.0, PEAK, WARMUP, LENGTH, FINAL)


def by_hand(step: int) -> float:
    """As a user would write it for `LambdaLR`."""
    if step < WARMUP:
        return PEAK * step / WARMUP
    share = min((step - WARMUP) / (LENGTH - WARMUP), 1)
    return FINAL + (PEAK - FINAL) * (1 + math.cos(math.pi * share)) / 2
