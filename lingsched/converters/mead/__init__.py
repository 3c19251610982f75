"""A drop-in replacement for mead-baseline's scheduling layer.

Each built-in scheduler takes the keys of a config's `train` section, and ignores the keys that it
does not use. Its learning rate is given by keyword, as `lr` or `eta`, and is 1 by default. Its
arguments become attributes, and its `schedule` attribute is the underlying lingsched schedule.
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
