"""Finds what is probably a mistake in a plan, before it costs a run."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lingsched import curves
from lingsched.analysis import groups, sampling, unreached
from lingsched.analysis.sampling import Mask, Values
from lingsched.analysis.survey import Survey
from lingsched.curves import Breakpoint, Placement, Role
from lingsched.errors import BackendError, join
from lingsched.plan import LintCode, Plan

_RATE_NAME = re.compile(r"(?<![a-z])(lr|learning_?rate)(?![a-z])", re.IGNORECASE)
_FLOAT32 = np.finfo(np.float32)
_NOTICEABLE = 0.01
"""A jump or a missed peak is reported only if it is over this share of the value."""


@dataclass(frozen=True)
class Finding:
    """One probable mistake in a plan.

    Attributes:
        code: The kind of mistake, such as `jump`. A plan's `accept` lists such codes.
        severity: `error` or `warning`.
        step: The step that it concerns. That may be after the end of the run.
        field: The path in the config to look at, such as `schedules.learning_rate.warmup`.
        problem: What is wrong.
        fix: What to do about it.
    """

    code: LintCode
    severity: Literal["error", "warning"]
    step: int
    field: str
    problem: str
    fix: str


def lint(plan: Plan) -> list[Finding]:
    """Looks for probable mistakes in a plan, as `lingsched check` does.

    `not-finite` and `unreached` apply to every schedule. The other codes apply to learning rates:
    the schedules that the optimizer or a group follows as its rate, and any that it does not follow
    with `lr` or `learning_rate` in their names. If a plan has no optimizer and no such name, all
    count as rates. A group that an earlier one is certain to leave no weight is `unreached`.
    Without `run.length`, nothing is checked against the end of the run.

    >>> from lingsched import Plan, schedule
    >>> rate = schedule.Cosine.Params().Set(total_steps=2000)
    >>> plan = Plan.Params().Set(run={"length": 1000}, schedules={"lr": rate}).Instantiate()
    >>> [finding] = lint(plan)
    >>> finding.code, finding.field
    ('decay-cut-short', 'schedules.lr.total_steps')

    Args:
        plan: An instantiated plan, such as `lingsched.load(path).Instantiate()`.

    Returns:
        The errors and then the warnings, each in order of step, without the codes that the plan
        accepts. A field has at most one finding of each code.
    """
    rate_names = _rate_names(plan)
    found: dict[tuple[str, str], Finding] = {}
    for name, schedule in plan.items():
        try:
            survey = Survey(schedule.Replayed().curve.within(f"schedules.{name}"), plan.total_steps)
        except BackendError:
            continue  # NumPy cannot evaluate raw framework code.
        rules = _RULES_FOR_RATES if name in rate_names else _RULES_FOR_ALL
        for rule in rules:
            for finding in rule(survey):
                # A part that repeats makes its mistake in every period. The first one is enough.
                found.setdefault((finding.code, finding.field), finding)
    findings = [*found.values(), *_shadowed_groups(plan)]
    kept = [finding for finding in findings if finding.code not in plan.params.accept]
    return sorted(kept, key=lambda finding: (finding.severity != "error", finding.step))


def _rate_names(plan: Plan) -> set[str]:
    named_as_rates = {name for name in plan if _RATE_NAME.search(name)}
    section = plan.optimizer
    if section is None:
        return named_as_rates or set(plan)
    # What the optimizer does with a schedule counts for more than what it is called.
    names = named_as_rates - set(section.followed)
    for settings in [section, *section.groups]:
        if "learning_rate" in settings.schedule_names:
            names.add(settings.schedule_names["learning_rate"])
    return names


def _shadowed_groups(plan: Plan) -> Iterator[Finding]:
    for found in groups.shadowed(groups.groups_of(plan)):
        yield Finding(
            code="unreached",
            severity="warning",
            step=0,
            field=f"optimizer.groups[{found.group}].match",
            problem=f"never takes a weight: groups[{found.earlier}] comes first, and {found.cause}",
            fix="Remove one of the two, or narrow the earlier pattern.",
        )


def _not_finite(survey: Survey) -> Iterator[Finding]:
    def is_not_finite(values: Values) -> Mask:
        return np.asarray(np.isnan(values) | (np.abs(values) > _FLOAT32.max))

    indices = np.flatnonzero(is_not_finite(survey.values))
    if len(indices) == 0:
        return
    step = survey.onset(is_not_finite, indices[0])
    [value] = survey.at([step])
    yield Finding(
        code="not-finite",
        severity="error",
        step=step,
        field=survey.field_behind(step),
        problem=f"the value is {value:.4g}, which is not finite in float32",
        fix="Bound it, or slow its growth.",
    )


def _unreached(survey: Survey) -> Iterator[Finding]:
    for part in unreached.find(survey):
        yield Finding(
            code="unreached",
            severity="warning",
            step=math.ceil(part.step),
            field=part.field,
            problem=f"never applies: {part.cause}",
            fix="Remove it, or move its boundaries.",
        )


def _negative(survey: Survey) -> Iterator[Finding]:
    indices = np.flatnonzero(survey.values < 0)
    if len(indices) == 0:
        return
    step = survey.onset(lambda values: values < 0, indices[0])
    yield Finding(
        code="negative",
        severity="error",
        step=step,
        field=survey.field_behind(step),
        problem=f"the rate is negative, down to {np.nanmin(survey.values):.4g}",
        fix="End on 0 or above.",
    )


def _is_one_update_late(survey: Survey) -> bool:
    """Whether the warm-up's first value comes twice, as under all of DeepSpeed's schedulers."""
    first, second, third = survey.at([0, 1, 2])
    return bool(first == second < third) and survey.run_end > 2


def _zero_rate(survey: Survey) -> Iterator[Finding]:
    def is_zero(values: Values) -> Mask:
        # Accelerators flush a smaller float32 to 0.
        return np.asarray(np.abs(values) < _FLOAT32.tiny)

    zero = is_zero(survey.values)
    # It takes two in a row, since a warm-up may begin on 0 and a decay may end on it.
    twice = zero[:-1] & zero[1:]
    if _is_one_update_late(survey):
        twice[:1] = False
    indices = np.flatnonzero(twice)
    if len(indices) == 0:
        return
    index = indices[0]
    nonzero_later = survey.steps[index:][~zero[index:]]
    if len(nonzero_later) > 0:
        until = f"step {nonzero_later[0]:,}"
    elif survey.knows_run_end or index == 0:
        until = "the end of the run"
    else:
        return  # The run's length is unknown, so it may well end where its decay reaches 0.
    step = survey.onset(is_zero, index)
    yield Finding(
        code="zero-rate",
        severity="error" if zero.all() else "warning",
        step=step,
        field=survey.field_behind(step),
        problem=f"the rate is 0 until {until}, so those updates change nothing",
        fix="Stretch the schedule over the run, or keep it above 0.",
    )


def _jumps(survey: Survey) -> Iterator[Finding]:
    restarts = {math.ceil(mark.step) for mark in survey.marks if mark.role is Role.RESTART}
    only_stairs = set(_smooth_seams_under_holds(survey))
    seams = [
        mark
        for mark in survey.marks
        if mark.role in (Role.SEAM, Role.BRANCH)
        and 0 < mark.step <= survey.length - 1
        and mark not in only_stairs
    ]
    knots = np.array([mark.step for mark in seams], float)
    before_knots = survey.at(sampling.just_before(knots))
    on_knots = survey.at(knots)
    old_rates = survey.at(np.ceil(knots) - 1)
    new_rates = survey.at(np.ceil(knots))
    for index, mark in enumerate(seams):
        step = math.ceil(mark.step)
        old, new = old_rates[index], new_rates[index]
        # The curve must break at the knot, as a steep warm-up does not, and the break must show
        # between two whole steps.
        rise = min(on_knots[index] - before_knots[index], new - old)
        if step not in restarts and rise > _NOTICEABLE * abs(new):
            yield Finding(
                code="jump",
                severity="warning",
                step=step,
                field=mark.field,
                problem=f"the rate jumps up from {old:.4g} to {new:.4g}",
                fix="Start the later part where the earlier one ends, as Phases and Branch do.",
            )


def _smooth_seams_under_holds(survey: Survey) -> Iterator[Breakpoint]:
    """A held warm-up climbs in stairs. One that falls on a seam is no jump of the user's making."""
    for place in survey.places:
        if isinstance(place.curve, curves.Hold):
            marks = [mark for inner in place.walk() for mark in inner.marks()]
            knots = np.array([mark.step - place.offset for mark in marks], float)
            before = sampling.evaluate(place.curve.curve, sampling.just_before(knots))
            after = sampling.evaluate(place.curve.curve, knots)
            is_smooth = after - before <= _NOTICEABLE * np.abs(after)
            yield from itertools.compress(marks, is_smooth)


def _warmups(survey: Survey) -> Iterator[Finding]:
    for place, mark in survey.binding_marks(Role.WARMUP_END):
        if math.ceil(mark.step) >= survey.run_end and survey.lasts_to_run_end(place):
            yield from _warmup_too_long(survey, mark)
        elif place.start < mark.step:
            yield from _peak_missed(place, mark)


def _warmup_too_long(survey: Survey, warmup_end: Breakpoint) -> Iterator[Finding]:
    run_end = survey.run_end
    before_last, last = survey.at([max(run_end - 2, 0), run_end - 1])
    # A slow rise that another part outweighs is no warm-up. One step can show no rise at all.
    if last > before_last or run_end == 1:
        step = math.ceil(warmup_end.step)
        yield Finding(
            code="warmup-too-long",
            severity="error",
            step=step,
            field=warmup_end.field,
            problem=f"the warm-up ends at step {step:,}, and the run at step {run_end:,}",
            fix="Shorten it, or give it as a share of the run, such as 2%.",
        )


def _peak_missed(place: Placement, warmup_end: Breakpoint) -> Iterator[Finding]:
    problem = "something else takes over before the warm-up reaches its peak"
    # A Transformer schedule holds its value from `decay_end`. If that is inside the warm-up, the
    # curve never shows what the peak would have been.
    is_held_early = any(
        mark.field.endswith("decay_end") and mark.step < warmup_end.step for mark in place.marks()
    )
    if not is_held_early:
        [peak] = sampling.evaluate(place.curve, [warmup_end.step - place.offset])
        reached = _height_reached(place, min(warmup_end.step, place.stop))
        falls_short = reached < peak * (1 - _NOTICEABLE)
        if not falls_short:
            return
        problem += f": it gets to {reached:.4g} of {peak:.4g}"
    yield Finding(
        code="peak-missed",
        severity="warning",
        step=math.ceil(warmup_end.step),
        field=warmup_end.field,
        problem=problem,
        fix="Shorten the warm-up, or start what follows it later.",
    )


def _height_reached(warmup: Placement, stop: float) -> float:
    """How high a warm-up gets by step `stop`. In a minimum, the other parts may hold it down."""
    parent = warmup.parent
    if (
        parent is not None
        and isinstance(parent.curve, curves.Combination)
        and parent.curve.operation == "minimum"
    ):
        steps = np.linspace(warmup.start, stop, num=200)
        return float(sampling.evaluate(parent.curve, steps - parent.offset).max())
    [value] = sampling.evaluate(warmup.curve, [stop - warmup.offset])
    return float(value)


def _decays_cut_short(survey: Survey) -> Iterator[Finding]:
    run_end = survey.run_end
    latest_end = run_end + 1 if _is_one_update_late(survey) else run_end
    for place, mark in survey.binding_marks(Role.DECAY_END):
        if mark.step <= latest_end or not survey.lasts_to_run_end(place):
            continue
        starts = [m.step for m in place.marks() if m.role is Role.START and m.step < mark.step]
        if starts and max(starts) >= run_end:
            continue  # A decay that never begins is `unreached`.
        yield Finding(
            code="decay-cut-short",
            severity="warning",
            step=math.ceil(mark.step),
            field=mark.field,
            problem=f"the run ends at step {run_end:,}, in mid-decay, on {survey.values[-1]:.4g}",
            fix="End the decay with the run: 100% is its last step.",
        )


def _cosine_climbs(survey: Survey) -> Iterator[Finding]:
    for place in survey.places:
        climb = _start_of_climb(place.curve)
        if climb is None:
            continue
        step = climb.step + place.offset
        last_step = place.stop - 1
        if step < last_step:
            yield Finding(
                code="cosine-climbs",
                severity="warning",
                step=math.ceil(step),
                field=join(place.path, climb.field),
                problem="the cosine climbs again after its end",
                fix="Set cyclical: false to hold its last value, or end the run there.",
            )


def _start_of_climb(node: curves.Curve) -> Breakpoint | None:
    """Where a cosine that has fallen turns to rise, in the node's own steps, if it does."""
    # `CosineSchedule` names the ramp on which it swings back after its field `cyclical`.
    if isinstance(node, curves.Ramp) and node.end_field == "cyclical":
        start, first_value = node.start
        _, last_value = node.end
        if last_value > first_value:
            return Breakpoint(start, "cyclical", Role.BEND)
    if isinstance(node, curves.Waves) and node.shape.kind == "cosine":
        # A wave goes from `low` to `high` and back, so one with the two swapped falls first.
        falls_first = node.up > 0 and node.high < node.low
        if falls_first:
            return Breakpoint(node.up, "up", Role.BEND)
    return None


_Rule = Callable[[Survey], Iterator[Finding]]
_RULES_FOR_ALL: list[_Rule] = [_not_finite, _unreached]
_RULES_FOR_RATES: list[_Rule] = [
    *_RULES_FOR_ALL,
    _negative,
    _zero_rate,
    _jumps,
    _warmups,
    _decays_cut_short,
    _cosine_climbs,
]
