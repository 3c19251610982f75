"""The rule on how a plan's amounts are written, which its curves no longer show."""

from collections.abc import Iterator

from lingsched.errors import join
from lingsched.hyperparams import tree
from lingsched.plan import Plan
from lingsched.plan.lint.finding import Finding
from lingsched.schedule import BaseSchedule, amounts


def shares_as_steps(plan: Plan, name: str) -> Iterator[Finding]:
    """An amount between 0 and 1, which other libraries take for a share of the run."""
    for path, node in tree.nodes(plan.params.schedules[name]):
        if isinstance(node, BaseSchedule.Params):
            yield from _under_one_step(node, join(f"schedules.{name}", path))


def shares_as_steps_in_run(plan: Plan) -> Iterator[Finding]:
    """The same, among the facts of the run."""
    return _under_one_step(plan.run.params, "run")


def _under_one_step(params: tree.Node, path: str) -> Iterator[Finding]:
    for inner_path, steps in amounts.bare_fractions(params).items():
        if not 0 < steps < 1:
            continue
        field = join(path, inner_path)
        fix = f"For a share of the run, write {steps * 100:g}%."
        if field == "run.length" or field.endswith(".original_run.length"):
            fix = f"Give it a unit, as in {steps:g} epochs."
        yield Finding(
            code="under-one-step",
            severity="warning",
            step=0,
            field=field,
            problem=f"is {steps:g} of one step",
            fix=fix,
        )
