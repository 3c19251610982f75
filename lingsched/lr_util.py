"""Sets a Lingvo task's schedule and length from numbers of epochs."""

import math
from typing import Any

from lingsched import cluster_factory, schedule
from lingsched.errors import ConfigError
from lingsched.schedule import checks


def SetExponentialLR(
    train_p: Any,
    train_input_p: Any,
    exp_start_epoch: float,
    total_epoch: float,
    warmup_epoch: float = 0,
    limit_epoch: float | None = None,
    multiplier_min: float = 0.01,
    warmup_init: float = 0.0,
) -> None:
    """Sets `train_p.max_steps`, and `train_p.lr_schedule` to a warm-up and a geometric decay.

    Args:
        train_p: The Params to change.
        train_input_p: Params with `num_samples`, and the `batch_size` of one device.
        exp_start_epoch: Where the decay begins.
        total_epoch: The length of the run.
        warmup_epoch: The length of the warm-up.
        limit_epoch: Where the decay ends; 95% of the run if None.
        multiplier_min: The value after the decay.
        warmup_init: The value at step 0, if there is a warm-up.
    """
    epoch = _steps_per_epoch(train_input_p, total_epoch, warmup_epoch)
    limit_epoch = 0.95 * total_epoch if limit_epoch is None else limit_epoch
    params = schedule.LinearRampupExponentialDecayScaledByNumSplitSchedule.Params().Set(
        warmup=warmup_epoch * epoch,
        warmup_init=warmup_init if warmup_epoch else 1.0,
        decay_start=exp_start_epoch * epoch,
        decay_end=limit_epoch * epoch,
        min=multiplier_min,
        num_splits=1,
    )
    train_p.Set(max_steps=_whole(total_epoch * epoch), lr_schedule=params)


def SetCosineLR(
    train_p: Any,
    train_input_p: Any,
    total_epoch: float,
    warmup_epoch: float = 0,
    warmup_init: float = 0.0,
) -> None:
    """Like `SetExponentialLR`, with a cosine over the whole run."""
    epoch = _steps_per_epoch(train_input_p, total_epoch, warmup_epoch)
    params = schedule.LinearRampupCosineSchedule.Params().Set(
        warmup_steps=warmup_epoch * epoch,
        warmup_init=warmup_init if warmup_epoch else 1.0,
        total_steps=total_epoch * epoch,
        num_splits=1,
    )
    train_p.Set(max_steps=_whole(total_epoch * epoch), lr_schedule=params)


def _steps_per_epoch(input_p: Any, total_epoch: float, warmup_epoch: float) -> float:
    checks.after("total_epoch", total_epoch, "warmup_epoch", warmup_epoch, or_equal=True)
    for name in ("num_samples", "batch_size"):
        value = getattr(input_p, name)
        if not (value and value > 0):
            raise ConfigError(f"must be above 0, got {value}", f"train_input_p.{name}")
    devices = cluster_factory.Current().total_worker_devices
    return float(input_p.num_samples / (input_p.batch_size * devices))


def _whole(steps: float) -> int:
    """Rounds up, but not for an error in the last digits of a product."""
    return math.ceil(round(steps, 6))
