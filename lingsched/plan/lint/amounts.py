"""Rules on how amounts are written in Params, which the curves no longer show."""

from collections.abc import Iterator

from lingsched.errors import join
from lingsched.hyperparams import tree
from lingsched.plan.lint.base import Finding
from lingsched.schedule import BaseSchedule, amounts


def check_fractional_steps(params: tree.Node, path: str) -> Iterator[Finding]:
    """Reports an amount between 0 and 1, which other libraries read as a fraction of the run."""
    for node_path, node in tree.nodes(params):
        # `bare_fractions` covers the sections of a schedule or a run, but not nested schedules.
        if node is not params and not isinstance(node, BaseSchedule.Params):
            continue
        for field_path, steps in amounts.bare_fractions(node).items():
            if not 0 < steps < 1:
                continue
            field = join(join(path, node_path), field_path)
            fix = f"For a fraction of the run, write {steps * 100:g}%."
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
