"""Finds the simplest Params for a branched schedule, so that the new config is easy to read."""

from collections.abc import Iterator

from lingsched import units
from lingsched.errors import ConfigError
from lingsched.hyperparams import checking, tree
from lingsched.plan.branch.continuation import Continuation
from lingsched.plan.branch.original_schedule import needs_run_length
from lingsched.plan.branch.request import format_steps, percent_to_steps
from lingsched.plan.diff import compare_schedules
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, Branch, amounts


def simplest_params(
    original: BaseSchedule.Params, continuation: Continuation, old: Run, new: Run
) -> BaseSchedule.Params:
    """Returns the simplest Params for `original` as in the `old` run, and then `continuation`."""
    # With the whole old run recorded, the original is unambiguous. So this form is always right,
    # and a simpler one is accepted only if it has the same values.
    explicit = _wrap_in_branch(original, continuation, original_run=old.params.Copy())
    expected = explicit.Instantiate(run=new)
    until = None if new.total_steps is None else new.total_steps + 1
    for candidate in _candidates(original, continuation, old, new):
        try:
            actual = candidate.Instantiate(run=new)
        except ConfigError:
            continue  # The candidate does not fit in the new run.
        if compare_schedules(expected, actual, until).first_step is None:
            return candidate
    return explicit


def _candidates(
    original: BaseSchedule.Params, continuation: Continuation, old: Run, new: Run
) -> Iterator[BaseSchedule.Params]:
    """Yields Params that may or may not give the right values, the simplest first."""
    # A schedule that is unchanged, or that follows the run's end by itself, needs no `Branch`.
    if continuation.phases is None:
        yield original
        if old.total_steps is not None:
            yield _pin_percentages(original, old)
    # Only `original_run` can say whether a batch stage that begins here was in the original plan.
    needs_original_run = new.step_at(continuation.at) in new.listed_stage_starts()[1:]
    if isinstance(original, Branch.Params) and (original.original_run or not needs_original_run):
        # A branch that was never taken, or that only delays, is edited rather than wrapped.
        yield checking.typed_copy(original.Copy().Set(**continuation._asdict()))
        if original.delay is not None and continuation.delay is not None:
            delay = old.step_at(original.delay) + old.step_at(continuation.delay)
            yield original.Copy().Set(delay=format_steps(delay))
    if needs_original_run:
        return
    if not needs_run_length(original, old):
        yield _wrap_in_branch(original, continuation)
    yield _wrap_in_branch(original, continuation, original_length=old.params.length)


def _wrap_in_branch(
    original: BaseSchedule.Params, continuation: Continuation, **fields: object
) -> BaseSchedule.Params:
    # The outermost schedule decides the type of the result.
    branch = Branch.Params().Set(dtype=original.dtype, schedule=original.Copy(), **fields)
    return checking.typed_copy(branch.Set(**continuation._asdict()))


def _pin_percentages(original: BaseSchedule.Params, old: Run) -> BaseSchedule.Params:
    """Returns a copy in which each percentage is replaced by its steps in the old run."""
    copy = original.Copy()
    for _, node in tree.nodes(copy):
        for slot in amounts.find(node).values():
            if units.unit_of(slot.value) == "%":
                slot.put(percent_to_steps(slot.value, old))
    return copy
