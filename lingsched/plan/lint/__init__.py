"""Finds likely mistakes in a plan, before they cost a run.

A rule is a function `check_...` that yields a `Finding` for each mistake. To add one:

1. Write it in the file for its topic: `values`, `warmups`, `decays`, `unreached`, `branches`,
   `amounts` or `optimizer`. `base` has what a rule takes and yields.
2. List it in one of the tables below, according to what it takes.
3. Add a new code to `LintCode` in `plan/__init__.py` and to the table in `docs/command-line.md`.
4. Add a plan that triggers it, and a near miss, to `tests/plan/test_lint.py`.
"""

from collections.abc import Callable, Iterator

from lingsched.errors import BackendError
from lingsched.hyperparams import tree
from lingsched.plan import Plan, as_plan, sampling
from lingsched.plan.lint import amounts, branches, decays, optimizer, unreached, values, warmups
from lingsched.plan.lint.base import Finding, ScheduleContext
from lingsched.plan.purposes import infer_purposes
from lingsched.schedule import BaseSchedule
from lingsched.schedule.purpose import Purpose

__all__ = ["Finding", "lint"]

# Run on the Params of each schedule and of the run, with their path in the config.
_PARAMS_RULES: list[Callable[[tree.Node, str], Iterator[Finding]]] = [
    amounts.check_fractional_steps,
]

# Run on each schedule that NumPy can evaluate.
_SCHEDULE_RULES: list[Callable[[ScheduleContext], Iterator[Finding]]] = [
    values.check_not_finite,
    values.check_out_of_range,
    unreached.check_unreached_parts,
    branches.check_unpinned_past,
]

# Run on those of them that are learning rates.
_RATE_RULES: list[Callable[[ScheduleContext], Iterator[Finding]]] = [
    values.check_negative,
    values.check_zero_rate,
    values.check_jumps,
    warmups.check_warmups,
    decays.check_decay_cut_short,
    decays.check_decay_rises,
    decays.check_cosine_climbs,
    decays.check_decay_ends_early,
]

# Run once on the whole plan.
_PLAN_RULES: list[Callable[[Plan], Iterator[Finding]]] = [
    optimizer.check_shadowed_groups,
    optimizer.check_unused_schedules,
]


def lint(plan: Plan | BaseSchedule) -> list[Finding]:
    """Looks for likely mistakes in a plan, as `lingsched check` does.

    Which rules apply to a schedule depends on its role. Most concern learning rates. A weight
    decay, a momentum and a probability are checked against their bounds. Without `run.length`,
    nothing is checked against the end of the run.

    >>> from lingsched import Plan, schedule
    >>> rate = schedule.Cosine.Params().Set(total_steps=2000)
    >>> plan = Plan.Params().Set(run={"length": 1000}, schedules={"lr": rate}).Instantiate()
    >>> [finding] = lint(plan)
    >>> finding.code, finding.field
    ('decay-cut-short', 'schedules.lr.total_steps')

    Args:
        plan: An instantiated plan, such as `lingsched.load(path).Instantiate()`; or a lone
            schedule, which is taken as a `learning_rate` in the run that it was built for.

    Returns:
        The errors and then the warnings, each in order of step, without the codes that the plan
        accepts. A field has at most one finding of each code.
    """
    plan = as_plan(plan)
    findings: dict[tuple[str, str], Finding] = {}
    for finding in _run_rules(plan):
        if finding.code not in plan.params.accept:
            # A periodic part repeats its mistake in every period. Report only the first.
            findings.setdefault((finding.code, finding.field), finding)
    return sorted(findings.values(), key=lambda found: (found.severity != "error", found.step))


def _run_rules(plan: Plan) -> Iterator[Finding]:
    for name, purpose in infer_purposes(plan).items():
        for params_rule in _PARAMS_RULES:
            yield from params_rule(plan.params.schedules[name], f"schedules.{name}")
        try:
            context = ScheduleContext(plan, name, purpose)
        except BackendError:
            continue  # NumPy cannot evaluate raw framework code.
        for rule in _SCHEDULE_RULES:
            yield from rule(context)
        if purpose is Purpose.RATE:
            for rule in _RATE_RULES:
                yield from rule(context)
    for params_rule in _PARAMS_RULES:
        yield from params_rule(plan.run.params, "run")
    for plan_rule in _PLAN_RULES:
        yield from plan_rule(plan)


def sampled_schedules(plan: Plan) -> list[str]:
    """Returns the names of the schedules that lint evaluates at only a sample of the steps."""
    return [
        name
        for name, schedule in plan.items()
        if sampling.horizon(schedule.Replayed().curve, plan.total_steps) > sampling.BUDGET
    ]
