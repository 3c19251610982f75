"""Rules on how a schedule's amounts are written, which its curve no longer shows."""

import math
from collections.abc import Iterator

import numpy as np

from lingsched import curves
from lingsched.analysis import sampling
from lingsched.analysis.linting.finding import Finding
from lingsched.errors import ConfigError, join
from lingsched.hyperparams import tree
from lingsched.plan import Plan
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, Branch, amounts

_ROUNDING = 1e-9
"""Two values that differ by less than this share are the same."""


def shares_as_steps(plan: Plan, name: str) -> Iterator[Finding]:
    """An amount between 0 and 1, which other libraries take for a share of the run."""
    for path, node in tree.nodes(plan.params.schedules[name]):
        if not isinstance(node, BaseSchedule.Params):
            continue
        for field, steps in amounts.bare_fractions(node).items():
            if 0 < steps < 1:
                yield Finding(
                    code="under-one-step",
                    severity="warning",
                    step=0,
                    field=join(join(f"schedules.{name}", path), field),
                    problem=f"is {steps:g} of one step",
                    fix=f"For a share of the run, write {steps * 100:g}%.",
                )


def pasts_that_may_move(plan: Plan, name: str) -> Iterator[Finding]:
    """A `Branch` whose past depends on the run's length, which it does not record."""
    if plan.total_steps is None:
        return
    params = plan.params.schedules[name]
    parts = dict(plan[name].Parts())
    offsets = {place.path: place.offset for place in plan[name].curve.walk(plan.total_steps)}
    pinned: set[int] = set()
    for path, node in tree.nodes(params):
        if not isinstance(node, Branch.Params) or path not in parts or id(node) in pinned:
            continue
        if node.original_length is not None or node.original_run is not None:
            # That length also holds for any earlier branch inside this one's original.
            pinned.update(id(inner) for _, inner in tree.nodes(node.schedule))
            continue
        at = math.ceil(parts[path].params.at)
        step = at + math.ceil(offsets.get(path, 0))
        is_reached = at > 0 and step <= plan.total_steps
        if is_reached and _past_depends_on_length(params, plan.run, path, at, step):
            yield Finding(
                code="past-may-move",
                severity="warning",
                step=step,
                field=join(join(f"schedules.{name}", path), "original_length"),
                problem="is not set, so a change of run.length also changes the steps before "
                "the branch",
                fix="Give the length that the original was planned for, or use `lingsched branch`.",
            )


def _past_depends_on_length(
    params: BaseSchedule.Params, run: Run, path: str, at: int, step: int
) -> bool:
    """Tries the shortest run that gets to the branch at `path`, and a longer one than `run`."""
    assert run.total_steps is not None
    shortest = params.Copy()
    dict(tree.nodes(shortest))[path].Set(original_length=step)
    # Built anew like the others, so that no dev metric has moved it.
    original = _original(params, run, path)
    steps = sampling.sample(original, at - 1)
    past = sampling.evaluate(original, steps)
    for other_params, length in [(shortest, run.params.length), (params, 2 * run.total_steps)]:
        try:
            other_run = Run(**vars(run.params.Copy().Set(length=length)))
            other_past = sampling.evaluate(_original(other_params, other_run, path), steps)
        except ConfigError:
            continue  # The original cannot have been planned for that length.
        if not np.allclose(past, other_past, rtol=_ROUNDING, atol=0, equal_nan=True):
            return True
    return False


def _original(params: BaseSchedule.Params, run: Run, path: str) -> curves.Curve:
    branch = dict(params.Instantiate(run=run).Parts())[path]
    original: BaseSchedule = branch.children["schedule"]
    return original.curve
