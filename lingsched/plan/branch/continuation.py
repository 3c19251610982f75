"""Decides how each schedule continues from the branch on."""

import math
import warnings
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from lingsched import units
from lingsched.errors import ConfigError, error_path
from lingsched.plan.branch.new_run import batch_unit
from lingsched.plan.branch.original_schedule import DIGITS, OriginalSchedule, needs_run_length
from lingsched.plan.branch.request import Request, format_steps
from lingsched.plan.diff import compare_schedules
from lingsched.plan.round_numbers import round_to_digits
from lingsched.run import Clock, Run
from lingsched.schedule import BaseSchedule

Phase = dict[str, Any]


class Continuation(NamedTuple):
    """The fields of a `Branch` that say what follows the past. One follows `at`."""

    at: float | str
    phases: list[Phase] | None = None
    delay: int | str | None = None
    retime: list[tuple[int, int | str]] | None = None


@dataclass(frozen=True)
class BranchPoint:
    """The point at which the plan branches.

    Attributes:
        request: The arguments of `branch`.
        clock: The position of the branch in the new run.
    """

    request: Request
    clock: Clock

    @property
    def end(self) -> int:
        """The new run's number of steps."""
        return self.clock.run_end().step

    def format_step(self, step: int) -> float | str:
        """Formats a step for the config. The branch's own step keeps the user's text."""
        return self.request.at if step == self.clock.step else format_steps(step)


@dataclass(frozen=True)
class RateOptions:
    """The user's choices for one rate. A field that is None follows the old plan."""

    shape: str | None = None
    power: float | None = None
    final: float | None = None
    warmup: Phase | None = None

    def phases(self, *later: Phase) -> list[Phase]:
        """Returns the new warm-up, if there is one, followed by the `later` phases."""
        return list(later) if self.warmup is None else [self.warmup, *later]

    def decay(self, default_shape: tuple[str, float | None], default_final: float) -> Phase:
        """Returns the last phase, with the defaults for whatever the user has not chosen."""
        final = default_final if self.final is None else self.final
        shape, power = default_shape if self.shape is None else (self.shape, self.power)
        if shape in ("exponential", "inverse_sqrt") and final <= 0:
            if self.shape is not None:
                problem = f"must be above 0, since the shape {shape} never reaches 0"
                raise ConfigError(problem, "final")
            shape = "linear"
        return {"to": final or 0, "shape": shape, "power": power}  # `0` reads better than `0.0`.


def continue_at_new_batch_size(
    params: BaseSchedule.Params, old: Run, new: Run, at: float | str
) -> Continuation | None:
    """Continues a schedule after a change of batch size. Returns None if it does so by itself.

    If the run's length is an amount of data, every value stays at its token or example. Otherwise
    the end stays at its step, and each of the schedule's amounts keeps its own unit.
    """
    step = old.step_at(at)
    if units.unit_of(new.params.length) != "steps":
        return _follow_data(old, at)
    planned = params.Instantiate(run=old)
    try:
        recounted = params.Instantiate(run=new)
    except ConfigError:
        pairs = []  # As for a period in epochs, which no longer has a fixed number of steps.
    else:
        if compare_schedules(planned, recounted, until=step + 1).first_step is None:
            return None
        pairs = _pair_breakpoints(planned, recounted, step)
    if pairs:
        return Continuation(at, retime=[(before, format_steps(after)) for before, after in pairs])
    return Continuation(at, delay=0) if needs_run_length(params, old) else _follow_data(old, at)


def _follow_data(old: Run, at: float | str) -> Continuation:
    """Returns the continuation that keeps each value at the amount of data that it had."""
    step, unit = old.step_at(at), batch_unit(old)
    changes = [change for change in old.batch_changes() if change > step]
    last = max(old.total_steps or 0, max([step, *changes]) + 1)
    amounts = {each: units.Amount(old.consumed(each, unit), unit) for each in [*changes, last]}
    return Continuation(at, retime=[(each, units.to_text(amounts[each])) for each in amounts])


def _pair_breakpoints(old: BaseSchedule, new: BaseSchedule, step: int) -> list[tuple[int, int]]:
    """Returns the old and new step of each breakpoint after `step`, while they stay in order."""
    new_steps = defaultdict(list)
    for mark in new.curve.breakpoints(new.run.total_steps or math.inf):
        new_steps[mark.field, mark.role].append(math.ceil(mark.step))
    pairs = [(step, step)]
    for mark in old.curve.breakpoints(old.run.total_steps or math.inf):
        if new_steps[mark.field, mark.role]:
            before, after = math.ceil(mark.step), new_steps[mark.field, mark.role].pop(0)
            if before > pairs[-1][0] and after > pairs[-1][1]:
                pairs.append((before, after))
    return pairs[1:]


def continue_rate(
    original: OriginalSchedule, point: BranchPoint, scale: float, *, is_main: bool
) -> Continuation:
    """Continues a learning rate. The user's peak and final value are multiplied by `scale`."""
    request = point.request
    options = _rate_options(original, point, scale)
    start = point.clock.step
    if request.extend_to is not None and options.warmup is None:
        # A run that is extended before its peak reaches the peak first, as planned.
        warmup_end = max(original.end_of_warmup(start), original.peak_step)
        start = warmup_end if warmup_end < point.end else start
    level = original.at(start) if options.warmup is None else options.warmup["to"]
    if level == 0 and not is_main:
        return Continuation(point.format_step(start), [{"to": 0}])  # Frozen weights stay frozen.
    _check_decay(start, level, options)
    if request.cooldown is not None:
        return Continuation(request.at, options.phases(options.decay(("linear", None), 0)))
    if original.end is None:
        return _extend_unbounded(original, point, start, options)
    if options.final is None and original.is_cut_short():
        warnings.warn(
            f"the old run ends before its decay does, at {original.final():.4g}, and the new one "
            "ends at that value too. To end lower, give a final value.",
            stacklevel=5,
        )
    is_below_final = round_to_digits(level, DIGITS) < original.final()
    if is_below_final and not original.is_on_plateau(start) and options == RateOptions():
        # As just before a restart. The rate cannot decay to its final value, so it climbs there.
        climb = {"to": original.final(), "until": format_steps(original.end)}
        phases = [climb, {}] if start < original.end < point.end else [climb]  # `{}` holds.
        return Continuation(point.format_step(start), phases)
    return _extend(original, point, start, options)


def continue_other(original: OriginalSchedule, point: BranchPoint) -> Continuation:
    """Continues a schedule that is not a learning rate, such as a momentum.

    The schedule continues as planned. If the run is extended, a ramp that was timed to end with the
    old run is stretched or delayed to end with the new one.
    """
    last_ramp = original.start_of_last_ramp()
    if point.request.cooldown is not None or last_ramp is None or last_ramp >= point.end:
        return Continuation(point.request.at, delay=0)
    return _extend(original, point, max(point.clock.step, last_ramp), RateOptions())


def _rate_options(original: OriginalSchedule, point: BranchPoint, scale: float) -> RateOptions:
    request = point.request
    final = None if request.final is None else round_to_digits(request.final * scale, DIGITS)
    if request.extend_to is not None and original.end is not None and final == original.final():
        final = None  # Asking for the old final value overrides nothing.
    if request.warmup is None:
        return RateOptions(request.shape, request.power, final)
    with error_path("warmup"):
        warmup_end = point.clock.after(request.warmup).step
    if warmup_end >= point.end:
        problem = f"leaves no step to decay before the end at step {point.end:,}. Shorten it"
        raise ConfigError(problem, "warmup")
    peak = original.peak if request.peak is None else round_to_digits(request.peak * scale, DIGITS)
    current = original.at(point.clock.step)
    if peak < round_to_digits(current, DIGITS):
        raise ConfigError(f"is below the rate at the branch, {current:.4g}. Raise it", "peak")
    return RateOptions(request.shape, request.power, final, {"to": peak, "length": request.warmup})


def _check_decay(start: int, level: float, options: RateOptions) -> None:
    if level == 0:
        raise ConfigError(
            f"must be given, since the rate is 0 at step {start:,} and has nothing to decay from. "
            "Or branch at another step",
            "warmup",
        )
    if options.final is not None and options.final > level:
        raise ConfigError(
            f"is above the rate that it would decay from, {level:.4g}. "
            "Lower it, or ask for a warm-up to a higher peak",
            "final",
        )


def _extend_unbounded(
    original: OriginalSchedule, point: BranchPoint, start: int, options: RateOptions
) -> Continuation:
    """Extends a schedule that has no planned end."""
    if options.final is None:
        raise ConfigError(
            "must be given, since the run has no length and so no final value. "
            "Or give the old length, with --set run.length=...",
            "final",
        )
    decay = options.decay(original.decay_shape(start), 0)
    return Continuation(point.format_step(start), options.phases(decay))


def _extend(
    original: OriginalSchedule, point: BranchPoint, start: int, options: RateOptions
) -> Continuation:
    """Extends a schedule: decays from `start`, or lengthens the plateau that `start` is on."""
    assert original.end is not None
    at = point.format_step(start)
    decay = options.decay(original.decay_shape(start), original.final())
    if not original.is_on_plateau(start):
        return Continuation(at, options.phases(decay))
    end_of_plateau = original.end_of_plateau(start)
    has_cooldown = end_of_plateau < original.end
    delay = point.end - max(original.end, start)
    if options == RateOptions() and (delay >= 0 or not has_cooldown):
        return Continuation(at, delay=format_steps(max(delay, 0)))
    if not has_cooldown:
        return Continuation(at, options.phases(decay))
    if original.start_of_last_ramp() != end_of_plateau:
        raise ConfigError(
            f"cannot shorten the run, or take a shape, a final value or a warm-up here: the "
            f"plateau ends at step {end_of_plateau:,} with more than one decay to come, and those "
            "would be lost. Branch again in the last phase, or ask for a cooldown",
            "extend_to" if point.request.shorten_to is None else "shorten_to",
        )
    cooldown = original.end - end_of_plateau
    warmup_end = start
    if options.warmup is not None:
        warmup_end = point.clock.after(options.warmup["length"]).step
    if cooldown >= point.end - warmup_end:
        return Continuation(at, options.phases(decay))
    return Continuation(at, options.phases({"until": format_steps(point.end - cooldown)}, decay))
