"""One schedule in each library: 2,000 steps of warm-up, and a cosine to 10% at 100,000."""

import math
from collections.abc import Callable

from lingsched import schedule
from lingsched.backends import Array

PEAK = 1e-3
FINAL_SHARE = 0.1
FINAL = PEAK * FINAL_SHARE
WARMUP = 2000
LENGTH = 100_000
STEP = 50_000  # The step at which single calls are timed, inside the cosine.

# A program that reads a count from each line, calls `Value()` that often, and prints the value.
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
        values = [s.Value() for _ in range(int(count))]
        print(values[-1].numpy(), flush=True)
"""


def ours() -> schedule.BaseSchedule:
    """In lingsched."""
    p = schedule.WarmupCosineDecay.Params()
    return p.Set(peak=PEAK, warmup=WARMUP, final=FINAL, length=LENGTH).Instantiate()


def in_keras() -> Callable[[Array], Array]:
    """In Keras."""
    from keras.optimizers import schedules

    rate: Callable[[Array], Array] = schedules.CosineDecay(
        initial_learning_rate=0.0,
        warmup_target=PEAK,
        warmup_steps=WARMUP,
        decay_steps=LENGTH - WARMUP,
        alpha=FINAL_SHARE,
    )
    return rate


def in_optax() -> Callable[[Array], Array]:
    """In optax."""
    import optax

    rate: Callable[[Array], Array] = optax.warmup_cosine_decay_schedule(
        init_value=0.0, peak_value=PEAK, warmup_steps=WARMUP, decay_steps=LENGTH, end_value=FINAL
    )
    return rate


def by_hand(step: int) -> float:
    """As a user would write it for `LambdaLR`."""
    if step < WARMUP:
        return PEAK * step / WARMUP
    share = min((step - WARMUP) / (LENGTH - WARMUP), 1)
    return FINAL + (PEAK - FINAL) * (1 + math.cos(math.pi * share)) / 2
