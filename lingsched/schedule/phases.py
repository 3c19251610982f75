"""Schedules defined as a list of phases, from the start of a run or from a checkpoint."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

from lingsched import curves, units
from lingsched.backends import PYTHON
from lingsched.curves.periodic import as_fraction
from lingsched.curves.retimed import Frozen, Pace, Stretch
from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import field, required
from lingsched.run import Clock, Run
from lingsched.schedule import checks, ramps
from lingsched.schedule.base import BaseSchedule
from lingsched.schedule.layout import Phase, lay_out
from lingsched.units import Steps

# The end step used for an endless phase: beyond the range of an int64.
_MAX_STEP = 2**63


class Phases(BaseSchedule):
    """One phase after another, with no jump unless one is specified. The last value holds.

    A phase starts where the last one ended, unless it has `start`. It has `length` or `until`; one
    phase may have neither, and fills the rest of the run.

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
        return _build_phases(p.phases, 0, None)


class Branch(BaseSchedule):
    """Exactly `schedule` before step `at`, and then `phases`, which start from its value there.

    `lingsched branch` writes one. With `delay` instead of `phases`, the value holds for that long,
    and then `schedule` resumes where it paused. With `retime`, `schedule` goes on at another speed,
    as after a change of batch size. If `schedule` contains a `DevBased`, `phases` give the values
    for a factor of 1, and its drops scale them, unless the first has `start`.

    >>> from lingsched.schedule import Constant
    >>> p = Branch.Params().Set(schedule=Constant.Params(), at=500)
    >>> p.Set(phases=[{"to": 0, "length": 20}]).Instantiate()([500, 510]).tolist()
    [1.0, 0.5]
    """

    class Params(BaseSchedule.Params):
        schedule: BaseSchedule.Params = required(doc="The original schedule.")
        original_length: Steps | None = field(
            None, gt=0, doc="The run length that `schedule` was planned for, if it has changed."
        )
        original_run: Run.Params | None = field(
            None, doc="Instead of `original_length`: the whole `run` that it was planned for."
        )
        at: Steps = required(ge=0, doc="The step of the checkpoint to resume from.")
        phases: list[Phase.Params] | None = field(None, doc="The phases from `at` on.")
        delay: Steps | None = field(
            None, ge=0, doc="Instead of `phases`: how long to pause `schedule` for."
        )
        retime: list[tuple[int, Steps]] | None = field(
            None, doc="Instead of `phases`: later steps of `schedule`, each with its new position."
        )

        def _ChildClocks(self, clock: Clock) -> Iterable[Clock]:
            # The run leaves the original schedule, so the original may outlast the run.
            return [replace(self._OriginalClock(clock), must_fit=False)]

        def _OriginalClock(self, clock: Clock) -> Clock:
            if self.original_run is not None:
                with error_path("original_run"):
                    if self.original_length is not None:
                        raise ConfigError("has a length of its own. Remove original_length")
                    run = Run.from_params(self.original_run)
                return replace(clock, run=run, end=run.end)
            with error_path("at"):
                fork = clock.after(self.at)
            clock = _without_new_batch_size(clock, fork.step)
            if self.original_length is None:
                return clock
            return _with_run_length(clock, self.original_length)

        def _Place(self, clock: Clock) -> None:
            with error_path("at"):
                fork = clock.after(self.at)
            lay_out(self.phases or [], fork)
            self.at = fork.step - clock.step
            if self.delay is not None:
                checks.reject_fraction("delay", self.delay)
                with error_path("delay"):
                    self.delay = math.ceil(fork.steps(self.delay))
            if self.retime is not None:
                # Not rounded to whole steps, which would change the speed.
                with error_path("retime"):
                    self.retime = [
                        (step, units.as_number(clock.after(position).time - clock.step))
                        for step, position in self.retime
                    ]
            # The amounts in `original_run` belong to another run, so they are not converted.
            run_params, self.original_run = self.original_run, None
            super()._Place(clock)
            self.original_run = run_params

    def Curve(self, p: Params) -> curves.Curve:
        [original] = self.ChildCurves("schedule")
        at = math.ceil(p.at)
        if p.retime is not None:
            if p.phases or p.delay is not None:
                raise ConfigError("cannot be combined with phases or delay. Keep one", "retime")
            rest = _retime(original, at, p.retime)
        elif p.delay is not None:
            if p.phases:
                raise ConfigError("cannot be combined with phases. Remove one of the two", "delay")
            rest = _pause(original, at, int(p.delay))
        elif not p.phases:
            raise ConfigError("must have at least one entry, unless delay is set", "phases")
        elif p.phases[0].start is not None:
            rest = _build_phases(p.phases, at, None)
        else:
            rest = _continue_from(original, at, p.phases)
        return curves.Switch([at], [original, rest], "at", curves.Role.BRANCH)

    @property
    def theta(self) -> Any:
        """The original's TensorFlow variables, at the paths that its checkpoints use."""
        phases = self.params.phases
        if phases and phases[0].start is not None:
            return super().theta  # Checkpoints of 0.1.0 have them under `schedule`.
        return self.children["schedule"].theta


def _with_run_length(clock: Clock, length: float | str) -> Clock:
    """Returns the same position in a run that differs only in its length."""
    with error_path("original_length"):
        if _batch_size_depends_on_length(clock.run):
            raise ConfigError(
                "the batch size changes at a % of run.length, so the new length would "
                "change steps already trained. Write those positions as they were, without %"
            )
        return replace(clock, end=clock.at(length).time)


def _batch_size_depends_on_length(run: Run) -> bool:
    """Returns whether the batch size changes at a position given as a % of the run."""
    run_params = run.params
    positions = [] if run_params.batch_ramp is None else [run_params.batch_ramp.over]
    if isinstance(run_params.batch_size, list):
        positions += [stage.until for stage in run_params.batch_size]
    return any(units.unit_of(position) == "%" for position in positions)


def _without_new_batch_size(clock: Clock, fork: int) -> Clock:
    """Returns the same position in the run as it was before a batch size change at step `fork`.

    Otherwise the original's `400 examples` would convert to fewer steps than before, which would
    compress the part of the schedule that has already run.
    """
    run = clock.run
    starts = run.listed_stage_starts()
    if fork not in starts[1:]:
        return clock
    run_params = run.params.Copy()
    stages = run_params.Get("batch_size")[: starts.index(fork, 1)]
    stages[-1].until = None
    earlier = Run.from_params(run_params.Set(batch_size=stages))
    if clock.end is None:
        return replace(clock, run=earlier)
    unit = units.unit_of(run_params.length)
    length = units.Amount(run.consumed(clock.end, unit), unit)
    return replace(clock, run=earlier, end=earlier.time_at(length))


def _pause(original: curves.Curve, at: int, delay: int) -> curves.Curve:
    """Returns a curve that pauses `original` at step `at` for `delay` steps, and then resumes."""
    parts = [Frozen(original, at), curves.Shift(original, delay)]
    return curves.Switch([at + delay], parts, "delay", curves.Role.RESUME)


def _retime(original: curves.Curve, at: int, pairs: Sequence[tuple[int, Any]]) -> curves.Curve:
    """Returns a curve that reaches each pair's step of `original` at the pair's position.

    The speed is constant from one pair to the next, and the last speed continues.
    """
    checks.require_not_empty("retime", pairs)
    knots = [(at, Fraction(at)), *((step, as_fraction(position)) for step, position in pairs)]
    lines = []
    for (first, start), (last, stop) in pairwise(knots):
        if last <= first or stop <= start:
            raise ConfigError("must have steps and positions that increase, from `at`", "retime")
        lines.append((start, first, (last - first) / (stop - start)))

    def original_time(step: int) -> Fraction:
        start, first, speed = next(line for line in reversed(lines) if line[0] <= step)
        return first + (step - start) * speed

    # `Pace` changes its speed only at whole steps, so it gets those on both sides of a position.
    steps = sorted({whole(start) for start, _, _ in lines for whole in (math.floor, math.ceil)})
    stretches = [
        Stretch(step, original_time(step), original_time(step + 1) - original_time(step))
        for step in steps
    ]
    # As after a pause, the role tells lint that only the rest of the original is meant to apply.
    parts = [Frozen(original, at), Pace(original, stretches)]
    return curves.Switch([at], parts, "at", curves.Role.RESUME)


def _continue_from(original: curves.Curve, at: int, phases: Sequence[Phase.Params]) -> curves.Curve:
    """Returns the curve of the phases, starting from the value that `original` has at step `at`."""
    planned = _build_phases(phases, at, _planned_value(original, at))
    if not original.externals:
        return planned
    # The phases are scaled by the ratio by which the dev metric has lowered the original, so there
    # is no jump at any factor. That ratio is undefined where the value is 0, so it is then measured
    # at the peak.
    measured_at = at
    if _planned_value(original, at) == 0:
        bends = [math.ceil(mark.step) for mark in original.breakpoints()]
        measured_at = max([0, *bends], key=lambda step: abs(_planned_value(original, step)))
    reference = _planned_value(original, measured_at)
    if reference == 0:
        return planned
    lowered = Frozen(original, measured_at)
    return curves.Combination("mul", [planned, lowered, curves.Constant(1 / reference)])


def _planned_value(curve: curves.Curve, step: float) -> float:
    """Returns the value at a step, if the factor of each `DevBased` is 1."""
    factors = {}
    for node in curve.externals:
        if not isinstance(node, curves.Live):
            raise ConfigError(
                "must be set, since the value at the branch comes from raw framework code",
                "phases[0].start",
            )
        factors[node.source] = 1.0
    return float(curve.evaluate(PYTHON.giving(factors), step))


def _build_phases(phases: Sequence[Phase.Params], step: float, value: float | None) -> curves.Curve:
    """Builds the curve of phases whose lengths `lay_out` has set.

    They begin at `step`, from `value`. If that is None, the first one needs a `start`.
    """
    checks.require_not_empty("phases", phases)
    parts = []
    ends = []
    for index, phase in enumerate(phases):
        with error_path(f"phases[{index}]"):
            first = value if phase.start is None else phase.start
            if first is None:
                raise ConfigError("must be set, since no phase comes before it", "start")
            end = math.inf if phase.length is None else step + phase.length
            part, value = _build_phase(phase, (step, first), end)
        parts.append(part.within(f"phases[{index}]"))
        ends.append(end)
        step = end
    if step == math.inf:
        return curves.Switch(ends[:-1], parts, "phases[{}]", may_be_empty=True)
    assert value is not None  # There is at least one phase.
    return curves.Switch(ends, [*parts, curves.Constant(value)], "phases[{}]", may_be_empty=True)


def _build_phase(
    phase: Phase.Params, start: tuple[float, float], end: float
) -> tuple[curves.Curve, float]:
    """Returns one phase's curve and its final value."""
    ramps.check_power(phase.shape, phase.power)
    if phase.shape == "inverse_sqrt":
        return _inverse_sqrt(start, end, phase.to)
    if phase.to is not None:
        # The ramp names no field of its own, so its breakpoints name the phase.
        return ramps.ramp(start, (end, phase.to), phase.shape, phase.power, ""), phase.to
    if phase.shape != "linear":
        raise ConfigError(f"must be set for the shape {phase.shape}: the phase's final value", "to")
    _, first = start
    return curves.Constant(first), first


def _inverse_sqrt(
    start: tuple[float, float], end: float, to: float | None
) -> tuple[curves.Curve, float]:
    """Builds `first * sqrt(begin / step)`. If `to` is set, time is rescaled to end there."""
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
    return curve, float(curve.evaluate(PYTHON, min(end, _MAX_STEP)))
