"""What each schedule does from the branch on, as the fields of a `Branch`."""

from dataclasses import dataclass
from typing import Any

from lingsched.analysis.branching.course import Course
from lingsched.analysis.branching.new_run import in_steps
from lingsched.analysis.branching.request import Request
from lingsched.analysis.round_numbers import nearest
from lingsched.errors import ConfigError, under
from lingsched.run import Clock

Fields = dict[str, Any]


@dataclass(frozen=True)
class Fork:
    """Where the plan branches.

    Attributes:
        request: What the user has asked for.
        clock: The place of the branch, in the new run.
        end: The new run's number of steps.
    """

    request: Request
    clock: Clock
    end: int


def of_rate(course: Course, fork: Fork, scale: float) -> Fields:
    """A rate's future. A value that the user gave is for the main rate, and `scale` times here."""
    request = fork.request
    wishes = _Wishes(
        shape=request.shape,
        power=request.power,
        final=None if request.final is None else nearest(request.final * scale, 12),
    )
    lead_in = []
    if request.warmup is not None:
        with under("warmup"):
            warmed_up = fork.clock.after(request.warmup).step
        if warmed_up >= fork.end:
            problem = f"leaves no step to decay before the end at step {fork.end:,}. Shorten it"
            raise ConfigError(problem, "warmup")
        peak = course.peak() if request.peak is None else nearest(request.peak * scale, 12)
        lead_in = [{"to": peak, "length": request.warmup}]
    if request.cooldown is not None:
        fields = {"at": request.at, "phases": [*lead_in, wishes.decay(("linear", None), 0)]}
        start = fork.clock.step
    else:
        start = fork.clock.step if lead_in else _after_warmup(course, fork)
        fields = _extension(course, fork, start, wishes, lead_in)
        if not lead_in and "phases" in fields and _is_in_trough(course, fork, start, wishes):
            climb = {"to": course.final(), "until": in_steps(course.end or 0)}
            fields["phases"] = [climb, {}]
    highest = lead_in[0]["to"] if lead_in else course.at(start)
    if wishes.final is not None and wishes.final > highest > 0:
        raise ConfigError(
            f"is above the rate that it would decay from, {highest:.4g}. "
            "Lower it, or ask for a warm-up to a higher peak",
            "final",
        )
    if course.at(start) == 0 and not lead_in and "phases" in fields:
        raise ConfigError(
            f"must be given, since the rate is 0 at step {start:,} and has nothing to decay from. "
            "Or branch at another step",
            "warmup",
        )
    return fields


def of_other(course: Course, fork: Fork) -> Fields:
    """The future of what is no rate: as planned, but what ended with the run does so again."""
    if fork.request.extend_to is not None and course.ends_with_run():
        return _extension(course, fork, fork.clock.step, _Wishes(), lead_in=[])
    return {"at": fork.request.at, "delay": 0}


@dataclass(frozen=True)
class _Wishes:
    """What the user has said of the last decay."""

    shape: str | None = None
    power: float | None = None
    final: float | None = None

    def decay(self, usual_shape: tuple[str, float | None], usual_final: float) -> Fields:
        """The phase, with the usual shape and final value where the user has chosen none."""
        final = usual_final if self.final is None else self.final
        shape, power = usual_shape if self.shape is None else (self.shape, self.power)
        if shape in ("exponential", "inverse_sqrt") and final <= 0:
            if self.shape is not None:
                raise ConfigError(
                    f"must be above 0, which the shape {shape} never gets to", "final"
                )
            shape = "linear"
        return {"to": final or 0, "shape": shape, "power": power}  # `0` reads better than `0.0`.


def _is_in_trough(course: Course, fork: Fork, start: int, wishes: _Wishes) -> bool:
    """Whether the rate is below its final value, as before a restart, and so cannot decay to it."""
    if wishes.final is not None or course.end is None:
        return False
    return start < course.end < fork.end and course.at(start) < course.final()


def _after_warmup(course: Course, fork: Fork) -> int:
    """A run that is extended in its warm-up finishes that first."""
    warmed_up = course.end_of_warmup(fork.clock.step)
    return warmed_up if warmed_up < fork.end else fork.clock.step


def _extension(
    course: Course, fork: Fork, start: int, wishes: _Wishes, lead_in: list[Fields]
) -> Fields:
    at = fork.request.at if start == fork.clock.step else in_steps(start)
    if course.end is None:
        if wishes.final is None:
            raise ConfigError(
                "must be given, since the run has no length and so no final value. "
                "Or give the old length, with --set run.length=...",
                "final",
            )
        return {"at": at, "phases": [*lead_in, wishes.decay(course.shape_of_decay(start), 0)]}
    decay = wishes.decay(course.shape_of_decay(start), course.final())
    if not course.is_on_plateau(start):
        return {"at": at, "phases": [*lead_in, decay]}
    delay = fork.end - max(course.end, start)
    if wishes == _Wishes() and not lead_in and delay >= 0 and course.at(start) != 0:
        return {"at": at, "delay": in_steps(delay)}
    cooldown = course.end - course.end_of_plateau(start)
    warmed_up = fork.clock.after(lead_in[0]["length"]).step if lead_in else start
    if not 0 < cooldown < fork.end - warmed_up:
        return {"at": at, "phases": [*lead_in, decay]}
    return {"at": at, "phases": [*lead_in, {}, {**decay, "length": in_steps(cooldown)}]}
