"""The run that the original schedule of a `Branch` was planned for."""

from dataclasses import replace

from lingsched import units
from lingsched.errors import ConfigError, under
from lingsched.run import Clock, Run


def in_run(clock: Clock, facts: Run.Params) -> Clock:
    """The same place, in a run with other facts."""
    run = Run.from_params(facts)
    return replace(clock, run=run, end=run.end)


def with_length(clock: Clock, length: float | str) -> Clock:
    """The same place, in a run that differs only in its length."""
    with under("original_length"):
        if _batch_size_follows_length(clock.run):
            raise ConfigError(
                "the batch size changes at a % of run.length, so the new length has "
                "moved the past. Write those places as they were, without %"
            )
        return replace(clock, end=clock.at(length).time)


def _batch_size_follows_length(run: Run) -> bool:
    """Whether the batch size changes at a place that is written as a share of the run."""
    facts = run.params
    places = [] if facts.batch_ramp is None else [facts.batch_ramp.over]
    if isinstance(facts.batch_size, list):
        places += [stage.until for stage in facts.batch_size]
    return any(units.unit_of(place) == "%" for place in places)


def without_new_batch_size(clock: Clock, fork: int) -> Clock:
    """The same place, in the run as it was before it was given another batch size at step `fork`.

    The original's `400 examples` would otherwise be fewer steps than they were, and its past would
    be squeezed into them.
    """
    run = clock.run
    starts = run.listed_stage_starts()
    if fork not in starts[1:]:
        return clock
    facts = run.params.Copy()
    stages = facts.Get("batch_size")[: starts.index(fork, 1)]
    stages[-1].until = None
    earlier = Run.from_params(facts.Set(batch_size=stages))
    if clock.end is None:
        return replace(clock, run=earlier)
    unit = units.unit_of(facts.length)
    length = units.Amount(run.consumed(clock.end, unit), unit)
    return replace(clock, run=earlier, end=earlier.time_at(length))
