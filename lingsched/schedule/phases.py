"""Schedules that are told phase by phase, from the start of a run or from the middle of one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lingsched import curves
from lingsched.backends import PYTHON
from lingsched.errors import ConfigError, under
from lingsched.hyperparams import field, required
from lingsched.run import Clock
from lingsched.schedule import checks, ramps
from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.layout import Phase, lay_out
from lingsched.units import Steps

# Where a phase that never ends is taken to end: beyond any step that an int64 can count to.
_NEVER = 2**63


class Phases(BaseSchedule):
    """One phase after another, with no jump unless one is written. The last value holds.

    A phase starts where the last one ended, unless it has `start`. It has `length` or `until`;
    one phase may have neither, and takes what the others leave of the run.

    >>> from lingsched import Run
    >>> phases = [{"start": 0, "to": 1, "length": "10%"}, {}, {"to": 0, "length": "20%"}]
    >>> s = Phases.Params().Set(phases=phases).Instantiate(run=Run(length=1000))
    >>> s([50, 500, 900]).tolist()
    [0.5, 1.0, 0.5]
    """

    class Params(BaseSchedule.Params):
        phases: list[Phase.Params] = required(doc="The phases, in order.")

        def _Place(self, clock: Clock) -> None:
            lay_out(self.phases, clock)

    def Curve(self, p: Params) -> curves.Curve:
        return _follow(p.phases, 0, None)


class Branch(BaseSchedule):
    """Exactly `schedule` before step `at`, and then `phases`, which start from its value there.

    >>> from lingsched.schedule import Constant
    >>> p = Branch.Params().Set(schedule=Constant.Params(), at=500)
    >>> p.Set(phases=[{"to": 0, "length": 20}]).Instantiate()([500, 510]).tolist()
    [1.0, 0.5]
    """

    class Params(BaseSchedule.Params):
        schedule: BaseSchedule.Params = required(doc="The original schedule.")
        at: Steps = required(ge=0, doc="The step of the checkpoint to go on from.")
        phases: list[Phase.Params] = required(doc="What follows it.")
        original_length: Steps | None = field(
            None, gt=0, doc="The run length that `schedule` was planned for, if it has changed."
        )

        def _ChildClocks(self, clock: Clock) -> Iterable[Clock]:
            if self.original_length is not None:
                with under("original_length"):
                    if _batch_size_follows_length(clock):
                        raise ConfigError(
                            "the batch size changes at a % of run.length, so the new length has "
                            "moved the past. Write those places as they were, without %"
                        )
                    clock = replace(clock, end=clock.at(self.original_length).time)
            # The run leaves the original, so that need not end with the run.
            return [replace(clock, must_fit=False)]

        def _Place(self, clock: Clock) -> None:
            with under("at"):
                fork = clock.after(self.at)
            lay_out(self.phases, fork)
            self.at = fork.step - clock.step
            super()._Place(clock)

    def Curve(self, p: Params) -> curves.Curve:
        [original] = self.ChildCurves("schedule")
        at = math.ceil(p.at)
        value = None
        if not original.externals:
            value = float(original.evaluate(PYTHON, at))
        elif p.phases and p.phases[0].start is None:
            raise ConfigError(
                "must be set, since the value at the branch depends on a dev metric or on raw "
                "framework code. Or branch the rest, and take its Product with the DevBased",
                "phases[0].start",
            )
        branch = _follow(p.phases, at, value)
        return curves.Switch([at], [original, branch], "at", curves.Role.BRANCH)


def _batch_size_follows_length(clock: Clock) -> bool:
    """Whether the batch size changes at a place that is written as a share of the run."""
    run = clock.run.params
    # The places lie at several depths of these two fields. Only a share prints with a `%`.
    return "%" in repr((run.batch_size, run.batch_ramp))


def _follow(phases: Sequence[Phase.Params], step: float, value: float | None) -> curves.Curve:
    """The curve of phases that `lay_out` has given their lengths.

    They begin at `step`, from `value`. If that is None, the first one needs a `start`.
    """
    checks.not_empty("phases", phases)
    parts = []
    ends = []
    for index, phase in enumerate(phases):
        with under(f"phases[{index}]"):
            first = value if phase.start is None else phase.start
            if first is None:
                raise ConfigError("must be set, since no phase comes before it", "start")
            end = math.inf if phase.length is None else step + phase.length
            part, value = _travel(phase, (step, first), end)
        parts.append(part.within(f"phases[{index}]"))
        ends.append(end)
        step = end
    if step == math.inf:
        return curves.Switch(ends[:-1], parts, "phases[{}]")
    assert value is not None  # There is at least one phase.
    return curves.Switch(ends, [*parts, curves.Constant(value)], "phases[{}]")


def _travel(
    phase: Phase.Params, start: tuple[float, float], end: float
) -> tuple[curves.Curve, float]:
    """One phase's curve, and the value that it ends on."""
    ramps.check_power(phase.shape, phase.power)
    if phase.shape == "inverse_sqrt":
        return _inverse_sqrt(start, end, phase.to)
    if phase.to is not None:
        # The ramp names no field of its own, so its breakpoints name the phase.
        return ramps.ramp(start, (end, phase.to), phase.shape, phase.power, ""), phase.to
    if phase.shape != "linear":
        raise ConfigError(f"must be set for the shape {phase.shape}: the value to head for", "to")
    _, first = start
    return curves.Constant(first), first


def _inverse_sqrt(
    start: tuple[float, float], end: float, to: float | None
) -> tuple[curves.Curve, float]:
    """`first * sqrt(begin / step)`, or that curve with its time scale fitted to reach `to`."""
    begin, first = start
    if to is None and begin == 0:
        raise ConfigError(
            "is inverse_sqrt, which is infinite at step 0. Put a phase before it, or set to",
            "shape",
        )
    if to is not None and not 0 < to < first:
        raise ConfigError(f"must be between 0 and {first:g} for inverse_sqrt, got {to}", "to")
    if to is None:
        scale = begin
    else:
        # This solves `to = first / sqrt(1 + length / scale)`, for a scale that must not be 0.
        length = max(end - begin, 1)
        scale = length / ((first / to) ** 2 - 1)
    curve = curves.Formula(lambda xp, t: first / xp.sqrt(1 + xp.elapsed(t, begin) / scale))
    if to is not None:
        return curve, to
    return curve, float(curve.evaluate(PYTHON, min(end, _NEVER)))
