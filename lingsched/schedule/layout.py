"""A phase, and where each of a list of them begins and ends."""

from collections.abc import Sequence
from typing import Literal

from lingsched.errors import ConfigError, under
from lingsched.hyperparams import TypedParams, field
from lingsched.run import Clock
from lingsched.schedule import checks, ramps
from lingsched.units import Steps


class Phase:
    """One entry in the `phases` of a `Phases` or a `Branch`. A dict of its fields does as well.

    It has `length` or `until`. One phase in a list may have neither, and takes what the others
    leave of the run.

    >>> from lingsched.schedule import Phases
    >>> warm_up = Phase.Params().Set(start=0, to=1, length=100)
    >>> Phases.Params().Set(phases=[warm_up, {"to": 0, "until": 500}]).Instantiate()(300)
    0.5
    """

    class Params(TypedParams):
        start: float | None = field(None, doc="The first value. If unset, where the last ended.")
        to: float | None = field(None, doc="The value that it heads for. If unset, it holds.")
        length: Steps | None = field(None, ge=0, doc="How long it lasts.")
        until: Steps | None = field(None, ge=0, doc="Where it ends, from the start of the run.")
        shape: Literal[ramps.ShapeName, "inverse_sqrt"] = field("linear", doc="How it travels.")
        power: float | None = field(None, gt=0, doc=ramps.POWER_DOC)


def lay_out(phases: Sequence[Phase.Params], clock: Clock) -> None:
    """Gives each phase its `length` in whole steps, in place. The first begins at `clock`.

    A last phase without `to` is left without a length, and lasts for ever, if the run has no known
    end.
    """
    start = clock
    for index, phase in enumerate(phases):
        name = "until" if phase.length is None else "length"
        written = phase.Get(name)
        is_last = index == len(phases) - 1
        with under(f"phases[{index}]"):
            checks.not_a_share(name, written)
            if written is not None:
                end = _stated_end(phase, start)
            elif is_last and phase.to is None and not start.knows_end:
                return
            else:
                end = _open_end(phases, index, start)
            _check_within_run(end, written)
        phase.length = end.step - start.step
        phase.until = None
        start = end


def _check_within_run(end: Clock, written: Steps | None) -> None:
    if end.must_fit and end.knows_end and end.step > end.run_end().step:
        raise ConfigError(
            f"ends at {end.describe(written)}, after the run, which ends at "
            f"{end.run_end().describe(written)}. Shorten the phases, or raise run.length"
        )


def _stated_end(phase: Phase.Params, start: Clock) -> Clock:
    """Where a phase ends that has `length` or `until`."""
    if phase.until is None:
        assert phase.length is not None
        with under("length"):
            return start.after(phase.length)
    if phase.length is not None:
        raise ConfigError(f"has both length ({phase.length}) and until ({phase.until}). Remove one")
    with under("until"):
        end = start.at(phase.until)
    if end.step < start.step:
        raise ConfigError(
            f"is {end.describe(phase.until)}, which overlaps what comes before: that ends at "
            f"{start.describe(phase.until)}. It counts from the start of the run, so raise it, "
            "or write length",
            "until",
        )
    return end


def _open_end(phases: Sequence[Phase.Params], index: int, start: Clock) -> Clock:
    """Where the phase at `index` ends, which has no length: so that the rest end with the run."""
    later: list[Steps] = []
    for later_index in range(index + 1, len(phases)):
        length = phases[later_index].length
        if length is None:
            raise _both_open(later_index, start)
        later.append(length)
    run_end = start.run_end(*later)
    end = run_end
    for length in reversed(later):
        end = end.before(length)
    # A hold may shrink to nothing, but a phase that heads for a value would become a jump.
    fewest_steps = 0 if phases[index].to is None else 1
    if end.step - start.step >= fewest_steps:
        return end
    if not start.must_fit:
        return start
    raise ConfigError(
        f"has no room: it would begin at {start.describe(*later)} and end at "
        f"{end.describe(*later)}, for the phases to finish with the run at "
        f"{run_end.describe(*later)}. Shorten the others, or raise run.length"
    )


def _both_open(later_index: int, start: Clock) -> ConfigError:
    rest = f" until {start.run_end().describe()}" if start.knows_end else ""
    return ConfigError(
        f"its length and that of phases[{later_index}] are both open, and nothing says how they "
        f"share the time from {start.describe()}{rest}. Give one of them a length"
    )
