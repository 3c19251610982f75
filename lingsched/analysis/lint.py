"""Finds what is probably a mistake in a plan, before it costs a run."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lingsched import curves
from lingsched.analysis import sampling
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.errors import BackendError, join
from lingsched.plan import Plan

_RATE_NAME = re.compile(r"(?<![a-z])(lr|learning_?rate)(?![a-z])", re.IGNORECASE)
_FLOAT32 = np.finfo(np.float32)
_NOTICEABLE = 0.01
"""The share of a value by which a jump or a shortfall counts."""


@dataclass(frozen=True)
class Finding:
    """One doubt about a plan. `severity` is `error` or `warning`."""

    code: str
    severity: str
    step: int
    field: str
    problem: str
    fix: str


def lint(plan: Plan) -> list[Finding]:
    """The findings whose codes the plan does not `accept`.

    Most concern learning rates: the schedules that are named so, or all of them if none is.
    Without `run.length`, those that depend on the end of the run are left out.
    """
    rates = [name for name in plan if _RATE_NAME.search(name)] or list(plan)
    found: dict[tuple[str, str], Finding] = {}
    for name, schedule in plan.items():
        try:
            view = _View(schedule.Replayed().curve.within(f"schedules.{name}"), plan.total_steps)
        except BackendError:
            continue  # Raw framework code says nothing about its shape.
        for check in (_not_finite, _unreached, *(_FOR_RATES if name in rates else ())):
            for finding in check(view):
                found.setdefault((finding.code, finding.field), finding)
    kept = [finding for finding in found.values() if finding.code not in plan.params.accept]
    return sorted(kept, key=lambda finding: (finding.severity, finding.step))


class _View:
    """A curve over a run: its sampled values, and the nodes that apply somewhere in it."""

    def __init__(self, curve: curves.Curve, total_steps: int | None) -> None:
        self.curve, self.end = curve, total_steps or math.inf
        self.length = sampling.horizon(curve, total_steps)
        self.steps = sampling.sample(curve, self.length - 1, count=5000)
        self.values = sampling.evaluate(curve, self.steps)
        self.places = [place for place in curve.walk(self.end) if place.start < place.stop]
        self.marks = curve.breakpoints(self.length)

    def at(self, *steps: float) -> Any:
        return sampling.evaluate(self.curve, np.array(steps))

    def first(self, holds: Any, index: int) -> tuple[int, str]:
        """The first step up to a sample at which `holds(values)`, and the field nearest to it."""
        low = self.steps[index - 1] if index else -1
        step = sampling.first(lambda t: holds(self.at(t))[0], low, self.steps[index])
        inside = [p for p in self.places if p.start <= step < p.stop]
        mark = next((m for m in reversed(self.marks) if step - 1 <= m.step <= step), None)
        return step, mark.field if mark else max((p.path for p in inside), key=len)

    def planned(self, role: Role) -> Iterator[tuple[Placement, Breakpoint]]:
        """The marks of nodes that are meant to run to their end, whether they get there or not."""
        for place in self.places:
            if not _is_provisional(place):
                yield from ((place, mark) for mark in place.marks() if mark.role is role)


def _is_provisional(place: Placement) -> bool:
    """Whether it is one of endless repeats, or the original that a `Branch` leaves."""
    while parent := place.parent:
        node = parent.curve
        is_switch = isinstance(node, curves.Switch)
        if isinstance(node, curves.Cycle) or (is_switch and _abandons(node, place.curve)):
            return True
        place = parent
    return False


def _abandons(switch: Any, child: curves.Curve) -> bool:
    if switch.role is Role.BRANCH:
        return child is switch.curves[0]
    return switch.role is Role.RESTART


def _not_finite(view: _View) -> Iterator[Finding]:
    def is_bad(values: Any) -> Any:
        return ~(np.abs(values) <= _FLOAT32.max)

    for index in np.flatnonzero(is_bad(view.values))[:1]:
        step, field = view.first(is_bad, index)
        problem = f"the value is {view.at(step)[0]:.4g}, which is not finite in float32"
        yield Finding("not-finite", "error", step, field, problem, "Bound it, or slow its growth.")


def _negative(view: _View) -> Iterator[Finding]:
    for index in np.flatnonzero(view.values < 0)[:1]:
        step, field = view.first(lambda values: values < 0, index)
        problem = f"the rate is negative, down to {np.nanmin(view.values):.4g}"
        yield Finding("negative", "error", step, field, problem, "End on 0 or above.")


def _zero(view: _View) -> Iterator[Finding]:
    def is_zero(values: Any) -> Any:
        return np.abs(values) < _FLOAT32.tiny

    zero = is_zero(view.values)
    for index in np.flatnonzero(zero[:-1] & zero[1:])[:1]:
        later = view.steps[index:][~zero[index:]]
        # Where the run's length is unknown, a decay to 0 may well end with it.
        if len(later) or view.end < math.inf or not index:
            step, field = view.first(is_zero, index)
            until = f"step {later[0]:,}" if len(later) else "the end of the run"
            yield Finding(
                *("zero-rate", "error" if zero.all() else "warning", step, field),
                f"the rate is 0 until {until}, so those updates change nothing",
                "Stretch the schedule over the run, or keep it above 0.",
            )


def _jumps(view: _View) -> Iterator[Finding]:
    restarts = {math.ceil(mark.step) for mark in view.marks if mark.role is Role.RESTART}
    joins = (Role.SEAM, Role.BRANCH)
    seams = [m for m in view.marks if m.role in joins and 0 < m.step <= view.length - 1]
    knots = np.array([mark.step for mark in seams], float)
    sides = (sampling.just_before(knots), knots, np.ceil(knots) - 1, np.ceil(knots))
    for mark, left, right, old, new in zip(seams, *(view.at(*s) for s in sides), strict=True):
        step = math.ceil(mark.step)
        if step not in restarts and min(right - left, new - old) > _NOTICEABLE * abs(new):
            yield Finding(
                *("jump", "warning", step, mark.field),
                f"the rate jumps up from {old:.4g} to {new:.4g}",
                "Start the later part where the earlier one ends, as Phases and Branch do.",
            )


def _warmups(view: _View) -> Iterator[Finding]:
    for place, mark in view.planned(Role.WARMUP_END):
        step, own = math.ceil(mark.step), place.curve
        if step >= view.end == place.stop:
            before, last = view.at(max(view.end - 2, 0), view.end - 1)
            if last > before or view.end == 1:
                yield Finding(
                    *("warmup-too-long", "error", step, mark.field),
                    f"the warm-up ends at step {step:,}, and the run at step {view.end:,}",
                    "Shorten it, or give it as a share of the run, such as 2%.",
                )
            continue
        peak, reached = (
            _value(place, own, mark.step),
            _value(place, own, min(mark.step, place.stop)),
        )
        if (parent := place.parent) and getattr(parent.curve, "operation", "") == "minimum":
            steps = np.linspace(place.start, min(mark.step, place.stop), 200) - parent.offset
            reached = sampling.evaluate(parent.curve, steps).max()
        held = any(m.field.endswith("decay_end") and m.step < mark.step for m in place.marks())
        if place.start < mark.step and (held or reached < peak * (1 - _NOTICEABLE)):
            share = "" if held else f": it gets to {reached:.4g} of {peak:.4g}"
            yield Finding(
                *("peak-missed", "warning", step, mark.field),
                f"something else takes over before the warm-up reaches its peak{share}",
                "Shorten the warm-up, or start what follows it later.",
            )


def _value(place: Placement, curve: curves.Curve, step: float) -> float:
    return float(sampling.evaluate(curve, np.array([step - place.offset]))[0])


def _decays(view: _View) -> Iterator[Finding]:
    for place, mark in view.planned(Role.DECAY_END):
        if mark.step > view.end == place.stop:
            ramp: Any = place.curve
            if ramp.start[0] + place.offset < view.end:
                yield Finding(
                    *("decay-cut-short", "warning", math.ceil(mark.step), mark.field),
                    f"the run ends at step {view.end:,}, in mid-decay, on {view.values[-1]:.4g}",
                    "End the decay with the run: 100% is its last step.",
                )


def _climbs(view: _View) -> Iterator[Finding]:
    for place in view.places:
        node, turn, field = place.curve, math.inf, "cyclical"
        if isinstance(node, curves.Ramp) and node.end_field == "cyclical":
            turn = node.start[0] if node.end[1] > node.start[1] else turn
        elif isinstance(node, curves.Waves) and node.shape.kind == "cosine" and node.up:
            turn, field = node.up if node.high < node.low else turn, "up"
        if turn + place.offset < place.stop - 1:
            yield Finding(
                *(
                    "cosine-climbs",
                    "warning",
                    math.ceil(turn + place.offset),
                    join(place.path, field),
                ),
                "the cosine climbs again after its end",
                "Set cyclical: false to hold its last value, or end the run there.",
            )


def _unreached(view: _View) -> Iterator[Finding]:
    def finding(step: float, field: str, cause: str) -> Finding:
        fix = "Remove it, or move its boundaries."
        return Finding(
            "unreached", "warning", math.ceil(step), field, f"never applies: {cause}", fix
        )

    for place in (place for place in view.places if not _is_provisional(place)):
        node = place.curve
        if isinstance(node, curves.Switch) and node.role is Role.SEAM and "[" in node.field:
            for index, part in enumerate(node.parts()):
                inner = part.curve.curve if isinstance(part.curve, curves.Shift) else part.curve
                start = math.ceil(max(part.start + place.offset, place.start))
                is_empty = part.start == part.stop and inner.label.startswith("phases")
                counts = inner.label or (start > place.stop and node.field.startswith("bound"))
                if counts and not is_empty and start >= min(part.stop + place.offset, place.stop):
                    field = join(place.path, inner.label or node.field.format(index - 1))
                    is_late = start >= view.end
                    cause = f"the run ends at step {view.end:,}" if is_late else "it has no steps"
                    yield finding(start, field, cause)
        elif isinstance(node, curves.Combination) and node.operation in ("minimum", "maximum"):
            steps = (
                view.steps[(view.steps >= place.start) & (view.steps < place.stop)] - place.offset
            )
            whole = sampling.evaluate(node, steps)
            for child in node.curves:
                is_part = child.label.startswith("schedules") and not child.externals
                if (
                    is_part
                    and view.end < math.inf
                    and all(sampling.evaluate(child, steps) != whole)
                ):
                    cause = f"it is never the {node.operation}"
                    yield finding(place.start, join(place.path, child.label), cause)
    for place, mark in view.planned(Role.START):
        if mark.step >= view.end == place.stop:
            yield finding(mark.step, mark.field, f"the run ends at step {view.end:,}")


_FOR_RATES = (_negative, _zero, _jumps, _warmups, _decays, _climbs)
