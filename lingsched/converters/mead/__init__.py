"""Stands in for mead-baseline's scheduling layer, under its names.

Each built-in scheduler takes the keys of a config's `train` section, and ignores those that it has
no use for. Its rate `lr` is given by keyword, as `lr` or `eta`, and is 1 by default. Its arguments
become attributes, and its attribute `schedule` is the lingsched schedule that computes it.
"""

from lingsched.converters.mead.optimizers import OptimizerManager, optimizer
from lingsched.converters.mead.schedulers import (
    CompositeLRScheduler,
    ConstantScheduler,
    CosineDecayScheduler,
    CyclicLRScheduler,
    ExponentialDecayScheduler,
    InverseTimeDecayScheduler,
    LearningRateScheduler,
    LinearDecayScheduler,
    PiecewiseDecayScheduler,
    SGDRScheduler,
    WarmupLearningRateScheduler,
    WarmupLinearScheduler,
    ZarembaDecayScheduler,
    create_lr_scheduler,
    register_lr_scheduler,
)

__all__ = [
    "CompositeLRScheduler",
    "ConstantScheduler",
    "CosineDecayScheduler",
    "CyclicLRScheduler",
    "ExponentialDecayScheduler",
    "InverseTimeDecayScheduler",
    "LearningRateScheduler",
    "LinearDecayScheduler",
    "OptimizerManager",
    "PiecewiseDecayScheduler",
    "SGDRScheduler",
    "WarmupLearningRateScheduler",
    "WarmupLinearScheduler",
    "ZarembaDecayScheduler",
    "create_lr_scheduler",
    "optimizer",
    "register_lr_scheduler",
]
