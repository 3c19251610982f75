"""Schedules as users write them: Lingvo-style, in raw JAX, and with a curve."""

from lingsched import curves, py_utils, schedule
from lingsched.hyperparams import field
from tests.cases import constant, line
from tests.support import build, params

RAMP = line((0, 0), (100, 1))


class Doubling(schedule.BaseSchedule):
    """Lingvo-style, with control flow that needs AutoGraph."""

    @classmethod
    def Params(cls):
        p = super().Params()
        p.Define("inner", params(RAMP), "What to double.")
        p.Define("after", 10, "From which step.")
        return p

    def __init__(self, params):
        super().__init__(params)
        self.CreateChild("inner", self.params.inner)

    def Value(self):
        if py_utils.GetGlobalStep() >= self.params.after:
            return 2 * self.inner.Value()
        return self.inner.Value()


class Raised(schedule.LinearSchedule):
    def Value(self, step=None):
        return super().Value(step) + 1


class RawJax(schedule.BaseSchedule):
    def value(self, step):
        return step * 0.5


class Wobble(schedule.BaseSchedule):
    class Params(schedule.BaseSchedule.Params):
        rate: float = field(1.0, gt=0, doc="Radians a step.")

    def Curve(self, p):
        return curves.Formula(lambda xp, step: xp.sin(p.rate * xp.to_float(step)))


def after_100(child):
    return build("Piecewise", boundaries=[100], schedules=[constant(7), child])


class Stretched(schedule.Cosine):
    """Derives a field in its constructor, from an argument of its own."""

    def __init__(self, params, times=2):
        params.total_steps *= times
        super().__init__(params)


class Holder(schedule.BaseSchedule):
    """A Lingvo-style parent that runs in every framework."""

    @classmethod
    def Params(cls):
        p = super().Params()
        p.Define("inner", None, "The child.")
        return p

    def __init__(self, params):
        super().__init__(params)
        self.CreateChild("inner", self.params.inner)

    def Curve(self, p):
        return curves.Formula(lambda xp, step: self.inner.curve.evaluate(xp, step))
