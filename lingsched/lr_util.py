"""Sets a Lingvo task's schedule and length from numbers of epochs."""

import math
from typing import Any

from lingsched import cluster_factory, schedule
from lingsched.errors import ConfigError
from lingsched.py_utils import is_lingvo_instance
from lingsched.schedule import checks

__all__ = ["SetCosineLR", "SetExponentialLR"]

_DEFAULT_DECAY_END = 0.95
"""Lingvo's default end of an exponential decay, as a fraction of the run."""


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

    The schedule is a multiplier that peaks at 1. An epoch takes `num_samples / batch_size` steps,
    divided by the number of devices in `cluster_factory.Current()`.

    Args:
        train_p: Params with the fields `max_steps` and `lr_schedule`, which are changed in place.
            If they are real Lingvo's, the schedule is wrapped by `adapters.lingvo.schedule`.
        train_input_p: Params with `num_samples`, and the `batch_size` of one device.
        exp_start_epoch: Where the decay begins.
        total_epoch: The length of the run.
        warmup_epoch: The length of the warm-up.
        limit_epoch: Where the decay ends; 95% of the run if None.
        multiplier_min: The value after the decay.
        warmup_init: The value at step 0, if there is a warm-up.

    Raises:
        ConfigError: The warm-up is longer than the run, or a field of `train_input_p` is not
            above 0. Nothing is changed then.
    """
    checks.require_after("total_epoch", total_epoch, "warmup_epoch", warmup_epoch, or_equal=True)
    epoch = _steps_per_epoch(train_input_p)
    if limit_epoch is None:
        limit_epoch = _DEFAULT_DECAY_END * total_epoch
    params = schedule.LinearRampupExponentialDecayScaledByNumSplitSchedule.Params().Set(
        warmup=warmup_epoch * epoch,
        warmup_init=warmup_init if warmup_epoch else 1.0,
        decay_start=exp_start_epoch * epoch,
        decay_end=limit_epoch * epoch,
        min=multiplier_min,
        num_splits=1,
    )
    _set_fields(train_p, total_epoch * epoch, params)


def SetCosineLR(
    train_p: Any,
    train_input_p: Any,
    total_epoch: float,
    warmup_epoch: float = 0,
    warmup_init: float = 0.0,
) -> None:
    """Sets `train_p.max_steps`, and `train_p.lr_schedule` to a warm-up and a cosine decay.

    The schedule is the minimum of the warm-up and a cosine that falls from 1 to 0 over the whole
    run. Epochs are counted as in `SetExponentialLR`.

    >>> from lingsched.hyperparams import Params
    >>> train_p, input_p = Params(), Params()
    >>> train_p.Define("max_steps", None, "The length of the run.")
    >>> train_p.Define("lr_schedule", None, "The multiplier of the rate.")
    >>> input_p.Define("num_samples", 6400, "The size of the training set.")
    >>> input_p.Define("batch_size", 64, "The batch of one device.")
    >>> SetCosineLR(train_p, input_p, total_epoch=10, warmup_epoch=1)
    >>> train_p.max_steps, train_p.lr_schedule.Instantiate()(50)
    (1000, 0.5)

    Args:
        train_p: Params with the fields `max_steps` and `lr_schedule`, which are changed in place.
            If they are real Lingvo's, the schedule is wrapped by `adapters.lingvo.schedule`.
        train_input_p: Params with `num_samples`, and the `batch_size` of one device.
        total_epoch: The length of the run.
        warmup_epoch: The length of the warm-up.
        warmup_init: The value at step 0, if there is a warm-up.

    Raises:
        ConfigError: The warm-up is longer than the run, or a field of `train_input_p` is not
            above 0. Nothing is changed then.
    """
    checks.require_after("total_epoch", total_epoch, "warmup_epoch", warmup_epoch, or_equal=True)
    epoch = _steps_per_epoch(train_input_p)
    params = schedule.LinearRampupCosineSchedule.Params().Set(
        warmup_steps=warmup_epoch * epoch,
        warmup_init=warmup_init if warmup_epoch else 1.0,
        total_steps=total_epoch * epoch,
        num_splits=1,
    )
    _set_fields(train_p, total_epoch * epoch, params)


def _steps_per_epoch(input_p: Any) -> float:
    for name in ("num_samples", "batch_size"):
        value = getattr(input_p, name)
        is_positive = value is not None and value > 0
        if not is_positive:
            raise ConfigError(f"must be above 0, got {value}", f"train_input_p.{name}")
    devices = cluster_factory.Current().total_worker_devices
    return float(input_p.num_samples / (input_p.batch_size * devices))


def _set_fields(train_p: Any, steps: float, params: schedule.BaseSchedule.Params) -> None:
    if is_lingvo_instance(train_p, "hyperparams", "Params"):
        # A real task accepts no other schedule.
        from lingsched.adapters import lingvo

        params = lingvo.schedule(params)
    # Rounds up, ignoring float error: 300.00000000000006 gives 300.
    train_p.Set(max_steps=math.ceil(round(steps, 6)), lr_schedule=params)
