"""Stands in for mead-baseline's scheduling layer, under its names."""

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
