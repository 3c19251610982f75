"""Rules on a `Branch` whose values before `at` may differ from those that the run trained with."""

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
from lingsched.plan.lint.base import Finding, ScheduleContext, walk_with_timelines
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, Branch, Paced


@dataclass(frozen=True)
class _BranchPoint:
    """A `Branch` that the run reaches.

    Attributes:
        root: The Params of the whole schedule.
        run: The plan's run.
        path: The branch's path in `root`.
        branch: The instantiated branch.
        step: The step of the run at which the branch leaves its original schedule.
        lineage: The branch's Params and then its ancestors', nearest first.
    """

    root: BaseSchedule.Params
    run: Run
    path: str
    branch: BaseSchedule
    step: int
    lineage: list[tree.Node]

    @property
    def branches(self) -> list[Branch.Params]:
        """This branch and the enclosing ones, whose original length or run it inherits."""
        return [node for node in self.lineage if isinstance(node, Branch.Params)]

    def past_differs(self, run_params: Run.Params, **fields: Any) -> bool:
        """Returns whether the values before the branch change with this run and these fields."""
        changed = self.root.Copy()
        dict(tree.nodes(changed))[self.path].Set(**fields)
        try:
            other = self._original_curve(changed, Run.from_params(run_params))
        except ConfigError:
            return False  # The original cannot have been planned for such a run.
        # Instantiated again, like `other`, so that neither has any dev metric state.
        original = self._original_curve(self.root, self.run)
        steps = sampling.sample_steps(original, math.ceil(self.branch.params.at) - 1)
        past, other_past = sampling.evaluate(original, steps), sampling.evaluate(other, steps)
        return not np.allclose(past, other_past, rtol=TOLERANCE, atol=0, equal_nan=True)

    def _original_curve(self, root: BaseSchedule.Params, run: Run) -> curves.Curve:
        branch = dict(root.Instantiate(run=run).Parts())[self.path]
        original: BaseSchedule = branch.children["schedule"]
        return original.curve


def check_unpinned_past(context: ScheduleContext) -> Iterator[Finding]:
    """Reports a `Branch` whose past depends on an original length or batch size that it omits."""
    for point in _find_branch_points(context.plan, context.name):
        path = join(context.path, point.path)
        if _depends_on_length(point):
            yield Finding(
                code="past-may-move",
                severity="error",
                step=point.step,
                field=join(path, "original_length"),
                problem="is not set, so a change of run.length also changes the steps before "
                "the branch",
                fix="Give the length that the original was planned for, or use `lingsched branch`.",
            )
        if _depends_on_new_batch_size(point):
            yield Finding(
                code="past-may-move",
                severity="error",
                step=point.step,
                field=join(path, "original_run"),
                problem="is not set, so the original is counted without the batch size that begins "
                "at the branch. Counting it would change the steps before the branch",
                fix="Set it to the run that the original was planned for, with or without that "
                "stage. It replaces original_length.",
            )


def _find_branch_points(plan: Plan, name: str) -> Iterator[_BranchPoint]:
    root = plan.params.schedules[name]
    nodes = dict(tree.nodes(root))
    parts = dict(plan[name].Parts())
    run_end = plan.total_steps or math.inf
    for placement, timeline in walk_with_timelines(plan[name].curve, run_end):
        node = placement.curve
        is_branch = isinstance(node, curves.Switch) and node.role is curves.Role.BRANCH
        if not is_branch or not isinstance(nodes.get(placement.path), Branch.Params):
            continue
        branch = parts.pop(placement.path, None)  # In a cycle, the first period is enough.
        if branch is None:
            continue
        at = math.ceil(branch.params.at)
        step = math.ceil(timeline.step_at(at + placement.offset))
        if at > 0 and step <= run_end:
            paths = dict.fromkeys(outer.path for outer in [placement, *placement.ancestors()])
            lineage = [nodes[path] for path in paths if path in nodes]
            yield _BranchPoint(root, plan.run, placement.path, branch, step, lineage)


def _depends_on_length(point: _BranchPoint) -> bool:
    """Tests the past under the shortest run that reaches the branch, and under a longer run."""
    run = point.run
    is_pinned = any(
        branch.original_length is not None or branch.original_run is not None
        for branch in point.branches
    )
    if run.total_steps is None or is_pinned:
        return False
    # Inside `Paced`, a bare number counts its unit.
    unit = next((node.unit for node in point.lineage if isinstance(node, Paced.Params)), "steps")
    shortest = units.as_number(run.consumed(point.step, unit))
    longer = run.params.Copy().Set(length=2 * run.total_steps)
    return point.past_differs(run.params, original_length=shortest) or point.past_differs(longer)


def _depends_on_new_batch_size(point: _BranchPoint) -> bool:
    """Tests the past with the stage of `batch_size` that begins exactly at the branch."""
    run = point.branch.run
    starts_stage = point.step in run.listed_stage_starts()[1:]
    if not starts_stage or point.branches[0].original_run is not None:
        return False
    with_stage = run.params.Copy()
    for branch in point.branches:
        if branch.original_run is not None:
            break  # `run` is that original run, so it already has the right length.
        if branch.original_length is not None:
            length = branch.original_length
            # A run's own length cannot be a percentage.
            with_stage.length = run.step_at(length) if units.unit_of(length) == "%" else length
            break
    return point.past_differs(point.run.params, original_run=with_stage, original_length=None)
