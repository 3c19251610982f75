"""Schedules that are made of other schedules."""

import itertools
import math
from collections.abc import Iterable, Iterator

from lingsched import curves
from lingsched.curves.nodes import Operation
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import field, required
from lingsched.run import Clock
from lingsched.schedule import checks
from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.polynomial import LinearSchedule
from lingsched.units import Period, Steps

_PARTS_DOC = "The schedules to combine: one or more."


class Scaled(BaseSchedule):
    """`factor` times a schedule, such as a base rate times one of Lingvo's multipliers.

    >>> half = LinearSchedule.Params().Set(start=(0, 0), limit=(10, 1))
    >>> Scaled.Params().Set(schedule=half, factor=3).Instantiate()(5)
    1.5
    """

    class Params(BaseSchedule.Params):
        schedule: BaseSchedule.Params = required(doc="The schedule to scale.")
        factor: float = field(1.0, doc="The multiplier.")

    def Curve(self, p: Params) -> curves.Curve:
        factor = curves.Constant(p.factor).within("factor")
        return curves.Combination("mul", [*self.ChildCurves("schedule"), factor])


class CombinedMinimumSchedule(BaseSchedule):
    """The minimum of `schedules`.

    >>> up = LinearSchedule.Params().Set(start=(0, 0), limit=(10, 1))
    >>> down = LinearSchedule.Params().Set(start=(0, 1), limit=(10, 0))
    >>> CombinedMinimumSchedule.Params().Set(schedules=[up, down]).Instantiate()([2, 8]).tolist()
    [0.2, 0.2]
    """

    class Params(BaseSchedule.Params):
        schedules: list[BaseSchedule.Params] = field([LinearSchedule.Params()], doc=_PARTS_DOC)

    def Curve(self, p: Params) -> curves.Curve:
        return _combine("minimum", self)


class _CombinationParams(BaseSchedule.Params):
    schedules: list[BaseSchedule.Params] = required(doc=_PARTS_DOC)


class CombinedMaximum(BaseSchedule):
    """The maximum of `schedules`, such as a decay and its floor.

    >>> up = LinearSchedule.Params().Set(start=(0, 0), limit=(10, 1))
    >>> down = LinearSchedule.Params().Set(start=(0, 1), limit=(10, 0))
    >>> CombinedMaximum.Params().Set(schedules=[up, down]).Instantiate()([2, 8]).tolist()
    [0.8, 0.8]
    """

    class Params(_CombinationParams):
        pass

    def Curve(self, p: Params) -> curves.Curve:
        return _combine("maximum", self)


class Product(BaseSchedule):
    """The product of `schedules`, such as a warm-up times a decay on a dev metric.

    >>> up = LinearSchedule.Params().Set(start=(0, 0), limit=(10, 1))
    >>> Product.Params().Set(schedules=[up, up]).Instantiate()(5)
    0.25
    """

    class Params(_CombinationParams):
        pass

    def Curve(self, p: Params) -> curves.Curve:
        return _combine("mul", self)


class Sum(BaseSchedule):
    """The sum of `schedules`.

    >>> up = LinearSchedule.Params().Set(start=(0, 0), limit=(10, 1))
    >>> Sum.Params().Set(schedules=[up, up]).Instantiate()(5)
    1.0
    """

    class Params(_CombinationParams):
        pass

    def Curve(self, p: Params) -> curves.Curve:
        return _combine("add", self)


def _combine(operation: Operation, parent: BaseSchedule) -> curves.Curve:
    checks.require_not_empty("schedules", parent.params.schedules)
    return curves.Combination(operation, parent.ChildCurves("schedules"))


class PiecewiseSchedule(BaseSchedule):
    """One schedule after another, each counting its steps from its own boundary.

    >>> up = LinearSchedule.Params().Set(start=(0, 0), limit=(10, 1))
    >>> p = PiecewiseSchedule.Params().Set(boundaries=[100], schedules=[up, up])
    >>> p.Instantiate()([99, 100, 105]).tolist()
    [1.0, 0.0, 0.5]
    """

    class Params(BaseSchedule.Params):
        boundaries: list[Steps] = required(ge=0, doc="The steps at which the next part begins.")
        schedules: list[BaseSchedule.Params] = required(doc="One more than there are boundaries.")

        def _ChildClocks(self, clock: Clock) -> Iterator[Clock]:
            yield clock
            # A Lingvo-style subclass may leave `boundaries` unset until its `__init__`.
            for index, boundary in enumerate(self.boundaries or ()):
                origin = boundary if isinstance(boundary, str) else math.floor(boundary)
                with error_path(f"boundaries[{index}]"):
                    start = clock.after(origin)
                yield start

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_sorted("boundaries", p.boundaries)
        checks.require_same_length("schedules", p.schedules, "boundaries", p.boundaries, extra=1)
        # As in Lingvo, a part counts from the whole step below a boundary that is a fraction.
        origins = [math.floor(boundary) for boundary in [0, *p.boundaries]]
        children = self.ChildCurves("schedules")
        parts = [
            curves.Shift(child, origin) for child, origin in zip(children, origins, strict=True)
        ]
        return curves.Switch(p.boundaries, parts)


class Spliced(BaseSchedule):
    """One schedule after another, each receiving the absolute step.

    Unlike a part of `PiecewiseSchedule`, a later part is already under way when it takes over, as
    when a warm-up hides the beginning of a decay.

    >>> up = LinearSchedule.Params().Set(start=(0, 0), limit=(20, 1))
    >>> down = LinearSchedule.Params().Set(start=(0, 1), limit=(100, 0))
    >>> Spliced.Params().Set(boundaries=[20], schedules=[up, down]).Instantiate()([10, 50]).tolist()
    [0.5, 0.5]
    """

    class Params(BaseSchedule.Params):
        boundaries: list[Steps] = required(ge=0, doc="The steps at which the next part takes over.")
        schedules: list[BaseSchedule.Params] = required(doc="One more than there are boundaries.")

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_sorted("boundaries", p.boundaries)
        checks.require_same_length("schedules", p.schedules, "boundaries", p.boundaries, extra=1)
        return curves.Switch(p.boundaries, self.ChildCurves("schedules"))


class CycleSchedule(BaseSchedule):
    """Runs `schedules` in sequence for `steps` steps each, and repeats forever.

    >>> up = LinearSchedule.Params().Set(start=(0, 0), limit=(10, 1))
    >>> p = CycleSchedule.Params().Set(schedules=[up], steps=[10], pass_absolute_step=False)
    >>> p.Instantiate()([5, 15]).tolist()
    [0.5, 0.5]
    """

    class Params(BaseSchedule.Params):
        schedules: list[BaseSchedule.Params] = required(doc="The parts of one cycle.")
        steps: list[Period] = required(ge=0, doc="The length of each part.")
        pass_absolute_step: bool = field(
            True,
            doc="Parts get the absolute step (true) or the step within the cycle (false).",
        )

        def _ChildClocks(self, clock: Clock) -> Iterable[Clock]:
            if self.pass_absolute_step:
                return ()
            return itertools.repeat(clock.repeating())

    def Curve(self, p: Params) -> curves.Curve:
        checks.require_not_empty("schedules", p.schedules)
        checks.require_same_length("steps", p.steps, "schedules", p.schedules)
        if sum(p.steps) == 0:
            raise ConfigError(f"must add up to more than 0, got {p.steps}", "steps")
        parts = self.ChildCurves("schedules")
        return curves.Cycle(parts, p.steps, field="steps[{}]", absolute=p.pass_absolute_step)
