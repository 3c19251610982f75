"""Constant and piecewise constant schedules."""

from lingsched import curves
from lingsched.hyperparams import field, required
from lingsched.hyperparams.fields import DTypeName, NumberDType
from lingsched.schedule import checks
from lingsched.schedule.base import BaseSchedule
from lingsched.units import Steps


class _Params(BaseSchedule.Params):
    dtype: NumberDType = field(DTypeName("float32"), doc="The result dtype. It may be an integer.")


class Constant(BaseSchedule):
    """`value` at every step.

    >>> Constant.Params().Set(value=0.1).Instantiate()(1000)
    0.1
    """

    class Params(_Params):
        value: float = field(1.0, doc="The value.")

    def Curve(self, p: Params) -> curves.Curve:
        return curves.Constant(p.value)


class ConstantOne(Constant):
    """`value`, which is 1 unless it is set.

    >>> ConstantOne.Params().Instantiate()(1000)
    1.0
    """


class PiecewiseConstantSchedule(BaseSchedule):
    """`values[i]`, where `i` boundaries are at or before the step.

    >>> p = PiecewiseConstantSchedule.Params().Set(boundaries=[30, 60], values=[1, 0.1, 0.01])
    >>> p.Instantiate()([29, 30, 60]).tolist()
    [1.0, 0.1, 0.01]
    """

    class Params(_Params):
        boundaries: list[Steps] = required(doc="The steps at which the next value takes over.")
        values: list[float] = required(doc="One more value than there are boundaries.")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_sorted("boundaries", p.boundaries)
        checks.require_same_length("values", p.values, "boundaries", p.boundaries, extra=1)
        return curves.table(p.boundaries, p.values)
