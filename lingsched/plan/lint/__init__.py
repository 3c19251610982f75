"""Finds what is probably a mistake in a plan, before it costs a run."""

from collections.abc import Iterator

from lingsched.errors import BackendError
from lingsched.plan import Plan
from lingsched.plan.lint import (
    amounts,
    branches,
    decays,
    optimizer,
    seams,
    unreached,
    values,
    warmups,
)
from lingsched.plan.lint.base import Survey
from lingsched.plan.lint.finding import Finding
from lingsched.plan.purposes import Purpose, purposes

__all__ = ["Finding", "lint"]

_RULES_FOR_RATES = [
    values.negative,
    values.zero_rate,
    seams.jumps,
    warmups.warmups,
    decays.decays_cut_short,
    decays.decays_that_rise,
    decays.cosine_climbs,
]


def lint(plan: Plan) -> list[Finding]:
    """Looks for probable mistakes in a plan, as `lingsched check` does.

    Which rules apply to a schedule depends on what it is for: see `purposes`. Most concern learning
    rates. A decay, a momentum and a probability are held to their bounds. Without `run.length`,
    nothing is checked against the end of the run.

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
    found: dict[tuple[str, str], Finding] = {}
    for name, purpose in purposes(plan).items():
        for finding in _in_schedule(plan, name, purpose):
            # A part that repeats makes its mistake in every period. The first one is enough.
            found.setdefault((finding.code, finding.field), finding)
    findings = [
        *found.values(),
        *amounts.shares_as_steps_in_run(plan),
        *optimizer.shadowed_groups(plan),
        *optimizer.idle_schedules(plan),
    ]
    kept = [finding for finding in findings if finding.code not in plan.params.accept]
    return sorted(kept, key=lambda finding: (finding.severity != "error", finding.step))


def _in_schedule(plan: Plan, name: str, purpose: Purpose | None) -> Iterator[Finding]:
    yield from amounts.shares_as_steps(plan, name)
    try:
        survey = Survey(plan[name].Replayed().curve.within(f"schedules.{name}"), plan.total_steps)
    except BackendError:
        return  # NumPy cannot evaluate raw framework code.
    yield from values.not_finite(survey)
    yield from values.out_of_range(survey, purpose, plan.fields_driven_by(name))
    yield from unreached.unreached_parts(survey)
    yield from branches.pasts_that_may_move(plan, name)
    if purpose is Purpose.RATE:
        for rule in _RULES_FOR_RATES:
            yield from rule(survey)
        designed = decays.designed_floors(plan[name], f"schedules.{name}")
        yield from decays.decay_ends_early(survey, designed)
