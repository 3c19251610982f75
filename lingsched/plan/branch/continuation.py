"""What each schedule does from the branch on."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from lingsched import units
from lingsched.errors import ConfigError, under
from lingsched.plan.branch.new_run import in_steps
from lingsched.plan.branch.original_schedule import DIGITS, Course
from lingsched.plan.branch.request import Request
from lingsched.plan.round_numbers import nearest
from lingsched.run import Clock, Run

Phase = dict[str, Any]


class Future(NamedTuple):
    """The fields of a `Branch` that say what follows the past. It has `phases` or `delay`."""

    at: float | str
    phases: list[Phase] | None = None
    delay: int | str | None = None


@dataclass(frozen=True)
class Fork:
    """Where the plan branches.

    Attributes:
        request: What the user has asked for.
        old_run: The run as it was planned.
        clock: The place of the branch, in the new run.
    """

    request: Request
    old_run: Run
    clock: Clock

    @property
    def end(self) -> int:
        """The new run's number of steps."""
        return self.clock.run_end().step

    def place(self, step: int) -> float | str:
        """A step as a config has it. The branch's own stays as the user wrote it."""
        return self.request.at if step == self.clock.step else in_steps(step)


@dataclass(frozen=True)
class Wishes:
    """What the user has said of one rate. Whatever is None is left to the old plan."""

    shape: str | None = None
    power: float | None = None
    final: float | None = None
    warmup: Phase | None = None

    def phases(self, *later: Phase) -> list[Phase]:
        """The new warm-up, if there is one, and then these."""
        return list(later) if self.warmup is None else [self.warmup, *later]

    def decay(self, usual_shape: tuple[str, float | None], usual_final: float) -> Phase:
        """The last phase, with the usual shape and final value where the user has chosen none."""
        final = usual_final if self.final is None else self.final
        shape, power = usual_shape if self.shape is None else (self.shape, self.power)
        if shape in ("exponential", "inverse_sqrt") and final <= 0:
            if self.shape is not None:
                problem = f"must be above 0, which the shape {shape} never gets to"
                raise ConfigError(problem, "final")
            shape = "linear"
        return {"to": final or 0, "shape": shape, "power": power}  # `0` reads better than `0.0`.


def of_rate(course: Course, fork: Fork, scale: float, *, is_main: bool) -> Future:
    """A rate's future. The user's peak and final value are multiplied by `scale` for this rate."""
    request = fork.request
    wishes = _wishes(course, fork, scale)
    start = fork.clock.step
    if request.extend_to is not None and wishes.warmup is None:
        # A run that is extended before its peak gets there first, as planned.
        warmed_up = max(course.end_of_warmup(start), course.peak_step)
        start = warmed_up if warmed_up < fork.end else start
    level = course.at(start) if wishes.warmup is None else wishes.warmup["to"]
    if level == 0 and not is_main:
        return Future(fork.place(start), phases=[{"to": 0}])  # As for weights that are frozen.
    _check_decay(start, level, wishes)
    if request.cooldown is not None:
        return Future(request.at, wishes.phases(wishes.decay(("linear", None), 0)))
    if course.end is None:
        return _endless_extension(course, fork, start, wishes)
    if wishes.final is None and course.is_cut_short():
        warnings.warn(
            f"the old run ends before its decay does, on {course.final():.4g}, and the new one "
            "ends on that too. To end lower, give a final value.",
            stacklevel=4,
        )
    is_in_trough = nearest(level, DIGITS) < course.final() and not course.is_on_plateau(start)
    if is_in_trough and wishes == Wishes():
        # As before a restart. There is no decay from here to the final value.
        climb = {"to": course.final(), "until": in_steps(course.end)}
        return Future(fork.place(start), [climb, {}] if start < course.end < fork.end else [climb])
    return _extension(course, fork, start, wishes)


def of_other(course: Course, fork: Fork) -> Future:
    """The future of a schedule that is not a rate, such as a momentum.

    It goes on as planned. If the run is extended, a ramp that was timed to end with the old run is
    stretched or delayed to end with the new one.
    """
    last_ramp = course.start_of_last_ramp()
    if fork.request.cooldown is not None or last_ramp is None or last_ramp >= fork.end:
        return Future(fork.request.at, delay=0)
    return _extension(course, fork, max(fork.clock.step, last_ramp), Wishes())


def _wishes(course: Course, fork: Fork, scale: float) -> Wishes:
    request = fork.request
    final = None if request.final is None else nearest(request.final * scale, DIGITS)
    if request.extend_to is not None and course.end is not None and final == course.final():
        final = None
    if request.warmup is None:
        return Wishes(request.shape, request.power, final)
    with under("warmup"):
        warmed_up = fork.clock.after(request.warmup).step
    if warmed_up >= fork.end:
        problem = f"leaves no step to decay before the end at step {fork.end:,}. Shorten it"
        raise ConfigError(problem, "warmup")
    peak = course.peak if request.peak is None else nearest(request.peak * scale, DIGITS)
    now = course.at(fork.clock.step)
    if peak < nearest(now, DIGITS):
        raise ConfigError(f"is below the rate at the branch, {now:.4g}. Raise it", "peak")
    return Wishes(request.shape, request.power, final, {"to": peak, "length": request.warmup})


def _check_decay(start: int, level: float, wishes: Wishes) -> None:
    if level == 0:
        raise ConfigError(
            f"must be given, since the rate is 0 at step {start:,} and has nothing to decay from. "
            "Or branch at another step",
            "warmup",
        )
    if wishes.final is not None and wishes.final > level:
        raise ConfigError(
            f"is above the rate that it would decay from, {level:.4g}. "
            "Lower it, or ask for a warm-up to a higher peak",
            "final",
        )


def _endless_extension(course: Course, fork: Fork, start: int, wishes: Wishes) -> Future:
    if wishes.final is None:
        raise ConfigError(
            "must be given, since the run has no length and so no final value. "
            "Or give the old length, with --set run.length=...",
            "final",
        )
    return Future(fork.place(start), wishes.phases(wishes.decay(course.shape_of_decay(start), 0)))


def _extension(course: Course, fork: Fork, start: int, wishes: Wishes) -> Future:
    assert course.end is not None
    at = fork.place(start)
    decay = wishes.decay(course.shape_of_decay(start), course.final())
    if not course.is_on_plateau(start):
        return Future(at, wishes.phases(decay))
    end_of_plateau = course.end_of_plateau(start)
    has_cooldown = end_of_plateau < course.end
    delay = fork.end - max(course.end, start)
    # With another batch size, what follows the plateau may take another number of steps.
    cooldown = _steps_of_cooldown(fork, end_of_plateau, course.end) if has_cooldown else 0
    keeps_its_steps = not has_cooldown or cooldown == course.end - end_of_plateau
    if wishes == Wishes() and keeps_its_steps:
        return Future(at, delay=in_steps(max(delay, 0)))
    if not has_cooldown:
        return Future(at, wishes.phases(decay))
    if course.start_of_last_ramp() != end_of_plateau:
        raise ConfigError(
            f"cannot be combined with a shape, a final value, a warm-up or a batch size here: the "
            f"plateau ends at step {end_of_plateau:,} with more than one decay to come, and those "
            "would be lost. Extend without them, and branch again in the last phase",
            "extend_to",
        )
    warmed_up = start if wishes.warmup is None else fork.clock.after(wishes.warmup["length"]).step
    if cooldown >= fork.end - warmed_up:
        return Future(at, wishes.phases(decay))
    return Future(at, wishes.phases({"until": in_steps(fork.end - cooldown)}, decay))


def _steps_of_cooldown(fork: Fork, start: int, end: int) -> int:
    """The steps that the old ones from `start` until `end` become, in the unit of the length."""
    if fork.request.batch_size is None:
        return end - start
    unit = units.unit_of(fork.request.extend_to)
    amount = fork.old_run.consumed(end, unit) - fork.old_run.consumed(start, unit)
    run = fork.clock.run
    begins = run.time_at(units.Amount(run.consumed(fork.end, unit) - amount, unit))
    return max(1, round(fork.end - begins))
