"""The named schedules. Each also goes by its name without the word `Schedule`."""

from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.by_splits import (
    LinearRampupCosineSchedule,
    LinearRampupExponentialDecay,
    LinearRampupExponentialDecayScaledByNumSplitSchedule,
    LinearRampupPiecewiseConstantSchedule,
)
from lingsched.schedule.composite import (
    CombinedMinimumSchedule,
    CycleSchedule,
    PiecewiseSchedule,
    Scaled,
)
from lingsched.schedule.constant import Constant, ConstantOne, PiecewiseConstantSchedule
from lingsched.schedule.cosine import CosineSchedule
from lingsched.schedule.dev_based import DevBasedSchedule
from lingsched.schedule.exponential import (
    AnnealingSchedule,
    ContinuousSchedule,
    ExponentialSchedule,
    StepwiseExponentialSchedule,
)
from lingsched.schedule.inverse_sqrt import (
    LinearRampupSqrtDecay,
    LinearRampupSqrtDecayByBatchSizeAndReplicas,
    SqrtDecay,
    SqrtDecayToZero,
    TransformerMLPerfSchedule,
    TransformerSchedule,
    TransformerScheduleNoWarmUp,
)
from lingsched.schedule.polynomial import (
    LinearRampupDecaySchedule,
    LinearSchedule,
    PolynomialSchedule,
)
from lingsched.schedule.probability import EmaDecaySchedule, InverseSigmoid

Annealing = AnnealingSchedule
CombinedMinimum = CombinedMinimumSchedule
Continuous = ContinuousSchedule
Cosine = CosineSchedule
Cycle = CycleSchedule
DevBased = DevBasedSchedule
EmaDecay = EmaDecaySchedule
Exponential = ExponentialSchedule
Linear = LinearSchedule
LinearRampupCosine = LinearRampupCosineSchedule
LinearRampupDecay = LinearRampupDecaySchedule
LinearRampupExponentialDecayScaledByNumSplit = LinearRampupExponentialDecayScaledByNumSplitSchedule
LinearRampupPiecewiseConstant = LinearRampupPiecewiseConstantSchedule
Piecewise = PiecewiseSchedule
PiecewiseConstant = PiecewiseConstantSchedule
Polynomial = PolynomialSchedule
StepwiseExponential = StepwiseExponentialSchedule
Transformer = TransformerSchedule
TransformerMLPerf = TransformerMLPerfSchedule
TransformerNoWarmUp = TransformerScheduleNoWarmUp

__all__ = [
    "Annealing",
    "AnnealingSchedule",
    "BaseSchedule",
    "CombinedMinimum",
    "CombinedMinimumSchedule",
    "Constant",
    "ConstantOne",
    "Continuous",
    "ContinuousSchedule",
    "Cosine",
    "CosineSchedule",
    "Cycle",
    "CycleSchedule",
    "DevBased",
    "DevBasedSchedule",
    "EmaDecay",
    "EmaDecaySchedule",
    "Exponential",
    "ExponentialSchedule",
    "InverseSigmoid",
    "Linear",
    "LinearRampupCosine",
    "LinearRampupCosineSchedule",
    "LinearRampupDecay",
    "LinearRampupDecaySchedule",
    "LinearRampupExponentialDecay",
    "LinearRampupExponentialDecayScaledByNumSplit",
    "LinearRampupExponentialDecayScaledByNumSplitSchedule",
    "LinearRampupPiecewiseConstant",
    "LinearRampupPiecewiseConstantSchedule",
    "LinearRampupSqrtDecay",
    "LinearRampupSqrtDecayByBatchSizeAndReplicas",
    "LinearSchedule",
    "Piecewise",
    "PiecewiseConstant",
    "PiecewiseConstantSchedule",
    "PiecewiseSchedule",
    "Polynomial",
    "PolynomialSchedule",
    "Scaled",
    "SqrtDecay",
    "SqrtDecayToZero",
    "StepwiseExponential",
    "StepwiseExponentialSchedule",
    "Transformer",
    "TransformerMLPerf",
    "TransformerMLPerfSchedule",
    "TransformerNoWarmUp",
    "TransformerSchedule",
    "TransformerScheduleNoWarmUp",
]
