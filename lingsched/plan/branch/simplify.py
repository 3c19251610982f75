"""Writes a schedule's future as a person would: with no more than it takes."""

from collections.abc import Iterator

from lingsched import units
from lingsched.errors import ConfigError
from lingsched.hyperparams import checking, tree
from lingsched.plan.branch.comparing import first_difference
from lingsched.plan.branch.continuation import Future
from lingsched.plan.branch.new_run import in_steps, without_share
from lingsched.run import Run
from lingsched.schedule import BaseSchedule, Branch, amounts


def plainest(
    original: BaseSchedule.Params, future: Future, old: Run, new: Run
) -> BaseSchedule.Params:
    """The plainest Params that give `original` as it was in the `old` run, and then `future`."""
    # With the whole old run beside it, the original cannot mean anything else. So this spelling is
    # always right, and any other must give its values.
    explicit = _branch(original, future, original_run=old.params.Copy())
    meant = explicit.Instantiate(run=new)
    assert new.total_steps is not None
    for candidate in _plainer(original, future, old, new):
        try:
            built = candidate.Instantiate(run=new)
        except ConfigError:
            continue  # It does not fit in the new run.
        if first_difference(meant, built, until=new.total_steps + 1) is None:
            return candidate
    return explicit


def _plainer(
    original: BaseSchedule.Params, future: Future, old: Run, new: Run
) -> Iterator[BaseSchedule.Params]:
    """Spellings that may or may not give the right values, the plainest first."""
    # A schedule that is left alone, or that follows the run's end by itself, needs no `Branch`.
    if future.delay is not None:
        yield original
        if old.total_steps is not None:
            yield _without_shares(original, old)
    if new.step_at(future.at) in new.listed_stage_starts()[1:]:
        return  # Only `original_run` says for certain whether the original knew of that stage.
    if isinstance(original, Branch.Params):
        # A branch that was never taken, or that only waits, is changed and not wrapped.
        yield checking.typed_copy(original.Copy().Set(**future._asdict()))
        if original.delay is not None and future.delay is not None:
            delay = old.step_at(original.delay) + old.step_at(future.delay)
            yield original.Copy().Set(delay=in_steps(delay))
    if not _follows_length(original, old):
        yield _branch(original, future)
    yield _branch(original, future, original_length=old.params.length)


def _branch(original: BaseSchedule.Params, future: Future, **more: object) -> BaseSchedule.Params:
    # The outermost schedule decides the type of the result.
    branch = Branch.Params().Set(dtype=original.dtype, schedule=original.Copy(), **more)
    return checking.typed_copy(branch.Set(**future._asdict()))


def _follows_length(original: BaseSchedule.Params, old: Run) -> bool:
    """Whether the schedule needs the run's length. It may have the same past without it by luck."""
    try:
        original.Instantiate(run=Run.from_params(old.params.Copy().Set(length=None)))
    except ConfigError:
        return True
    return False


def _without_shares(original: BaseSchedule.Params, old: Run) -> BaseSchedule.Params:
    """A copy with the steps that each `%` came to in the old run."""
    copy = original.Copy()
    for _, node in tree.nodes(copy):
        for slot in amounts.find(node).values():
            if units.unit_of(slot.value) == "%":
                slot.put(without_share(slot.value, old))
    return copy
