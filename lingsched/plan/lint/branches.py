"""The rule on a `Branch` whose steps before `at` may not be those that the run has taken."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lingsched import curves, units
from lingsched.errors import ConfigError, join
from lingsched.hyperparams import tree
from lingsched.plan import Plan, sampling
from lingsched.plan.diff import TOLERANCE
from lingsched.plan.lint import timelines
from lingsched.plan.lint.finding import Finding
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, Branch, Paced


@dataclass(frozen=True)
class _Fork:
    """A `Branch` that the run gets to.

    Attributes:
        root: The whole schedule, as written.
        run: The plan's run.
        path: Where the branch is in `root`.
        branch: The branch, as built.
        step: The step of the run at which it leaves its original.
        lineage: Its Params as written, and then those around it, nearest first.
    """

    root: BaseSchedule.Params
    run: Run
    path: str
    branch: BaseSchedule
    step: int
    lineage: list[tree.Node]

    @property
    def branches(self) -> list[Branch.Params]:
        """This branch and those around it, whose length or run also holds for this one."""
        return [node for node in self.lineage if isinstance(node, Branch.Params)]

    def past_differs(self, run_facts: Run.Params, **fields: Any) -> bool:
        """Whether the steps before the branch change, in that run and with those fields set."""
        changed = self.root.Copy()
        dict(tree.nodes(changed))[self.path].Set(**fields)
        try:
            other = self._original(changed, Run.from_params(run_facts))
        except ConfigError:
            return False  # The original cannot have been planned for that.
        # Built anew like the other, so that no dev metric has moved it.
        original = self._original(self.root, self.run)
        steps = sampling.sample(original, math.ceil(self.branch.params.at) - 1)
        past, other_past = sampling.evaluate(original, steps), sampling.evaluate(other, steps)
        return not np.allclose(past, other_past, rtol=TOLERANCE, atol=0, equal_nan=True)

    def _original(self, root: BaseSchedule.Params, run: Run) -> curves.Curve:
        branch = dict(root.Instantiate(run=run).Parts())[self.path]
        original: BaseSchedule = branch.children["schedule"]
        return original.curve


def pasts_that_may_move(plan: Plan, name: str) -> Iterator[Finding]:
    """A `Branch` whose past depends on a fact of the original run that it does not record."""
    for fork in _forks(plan, name):
        path = join(f"schedules.{name}", fork.path)
        if _depends_on_length(fork):
            yield Finding(
                code="past-may-move",
                severity="warning",
                step=fork.step,
                field=join(path, "original_length"),
                problem="is not set, so a change of run.length also changes the steps before "
                "the branch",
                fix="Give the length that the original was planned for, or use `lingsched branch`.",
            )
        if _depends_on_new_batch_size(fork):
            yield Finding(
                code="past-may-move",
                severity="warning",
                step=fork.step,
                field=join(path, "original_run"),
                problem="is not set, so the original is counted without the batch size that begins "
                "at the branch. Counting it would change the steps before the branch",
                fix="Set it to the run that the original was planned for, with or without that "
                "stage. It takes the place of original_length.",
            )


def _forks(plan: Plan, name: str) -> Iterator[_Fork]:
    root = plan.params.schedules[name]
    nodes = dict(tree.nodes(root))
    parts = dict(plan[name].Parts())
    run_end = plan.total_steps or math.inf
    for place, timeline in timelines.walk(next(plan[name].curve.walk(run_end))):
        node = place.curve
        is_fork = isinstance(node, curves.Switch) and node.role is curves.Role.BRANCH
        if not is_fork or not isinstance(nodes.get(place.path), Branch.Params):
            continue
        branch = parts.pop(place.path, None)  # In a cycle, its first turn is enough.
        if branch is None:
            continue
        at = math.ceil(branch.params.at)
        step = math.ceil(timeline.step_at(at + place.offset))
        if at > 0 and step <= run_end:
            paths = dict.fromkeys(each.path for each in [place, *place.ancestors()])
            lineage = [nodes[path] for path in paths if path in nodes]
            yield _Fork(root, plan.run, place.path, branch, step, lineage)


def _depends_on_length(fork: _Fork) -> bool:
    """Tries the shortest run that gets to the branch, and a longer one than the plan's."""
    run = fork.run
    is_pinned = any(
        each.original_length is not None or each.original_run is not None for each in fork.branches
    )
    if run.total_steps is None or is_pinned:
        return False
    # Inside `Paced`, a bare number counts its unit.
    unit = next((node.unit for node in fork.lineage if isinstance(node, Paced.Params)), "steps")
    shortest = units.as_number(run.consumed(fork.step, unit))
    longer = run.params.Copy().Set(length=2 * run.total_steps)
    return fork.past_differs(run.params, original_length=shortest) or fork.past_differs(longer)


def _depends_on_new_batch_size(fork: _Fork) -> bool:
    """Tries the original with the stage of `batch_size` that begins just at the branch."""
    run = fork.branch.run
    if fork.branches[0].original_run is not None or fork.step not in run.listed_stage_starts()[1:]:
        return False
    with_stage = run.params.Copy()
    for each in fork.branches:
        if each.original_run is not None:
            break  # `run` is that one, and has its length.
        if each.original_length is not None:
            length = units.parse(each.original_length)
            # A run's own length cannot be a share.
            with_stage.length = (
                run.step_at(each.original_length) if length.unit == "%" else each.original_length
            )
            break
    return fork.past_differs(fork.run.params, original_run=with_stage, original_length=None)
