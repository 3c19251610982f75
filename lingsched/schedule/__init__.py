"""The named schedules. Each also has an alias without the word `Schedule`.

Set the fields of a schedule's `Params`, call `Instantiate`, and call the result with a step. In the
formulas `t` is the step, and step 0 is the first update. `lingsched list NAME` lists the fields.

>>> s = Linear.Params().Set(start=(0, 0.0), limit=(100, 1.0)).Instantiate()
>>> s(25)
0.25
"""

from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.by_splits import (
    LinearRampupCosineSchedule,
    LinearRampupExponentialDecay,
    LinearRampupExponentialDecayScaledByNumSplitSchedule,
    LinearRampupPiecewiseConstantSchedule,
)
from lingsched.schedule.composite import (
    CombinedMaximum,
    CombinedMinimumSchedule,
    CycleSchedule,
    PiecewiseSchedule,
    Product,
    Scaled,
    Spliced,
    Sum,
)
from lingsched.schedule.constant import Constant, ConstantOne, PiecewiseConstantSchedule
from lingsched.schedule.cosine import CosineSchedule
from lingsched.schedule.cyclic import CosineRestarts, StretchedPolynomial, Triangular
from lingsched.schedule.decays import ExponentialDecay, InverseTimeDecay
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
from lingsched.schedule.layout import Phase
from lingsched.schedule.logarithmic import Logarithmic
from lingsched.schedule.phases import Branch, Phases
from lingsched.schedule.polynomial import (
    Interpolated,
    LinearRampupDecaySchedule,
    LinearSchedule,
    PolynomialSchedule,
)
from lingsched.schedule.probability import EmaDecaySchedule, InverseSigmoid
from lingsched.schedule.retimed import Held, Paced
from lingsched.schedule.warmups import WarmupCosineDecay, WarmupStableDecay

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
    "Branch",
    "CombinedMaximum",
    "CombinedMinimum",
    "CombinedMinimumSchedule",
    "Constant",
    "ConstantOne",
    "Continuous",
    "ContinuousSchedule",
    "Cosine",
    "CosineRestarts",
    "CosineSchedule",
    "Cycle",
    "CycleSchedule",
    "DevBased",
    "DevBasedSchedule",
    "EmaDecay",
    "EmaDecaySchedule",
    "Exponential",
    "ExponentialDecay",
    "ExponentialSchedule",
    "Held",
    "Interpolated",
    "InverseSigmoid",
    "InverseTimeDecay",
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
    "Logarithmic",
    "Paced",
    "Phase",
    "Phases",
    "Piecewise",
    "PiecewiseConstant",
    "PiecewiseConstantSchedule",
    "PiecewiseSchedule",
    "Polynomial",
    "PolynomialSchedule",
    "Product",
    "Scaled",
    "Spliced",
    "SqrtDecay",
    "SqrtDecayToZero",
    "StepwiseExponential",
    "StepwiseExponentialSchedule",
    "StretchedPolynomial",
    "Sum",
    "Transformer",
    "TransformerMLPerf",
    "TransformerMLPerfSchedule",
    "TransformerNoWarmUp",
    "TransformerSchedule",
    "TransformerScheduleNoWarmUp",
    "Triangular",
    "WarmupCosineDecay",
    "WarmupStableDecay",
]
