"""A phase, and where each of a list of them begins and ends."""

from collections.abc import Sequence
from typing import Literal

from lingsched.errors import ConfigError, under
from lingsched.hyperparams import TypedParams, field
from lingsched.run import Clock
from lingsched.schedule import checks, ramps
from lingsched.units import Steps


class Phase:
    """One entry of `phases`. Write it as a dict, or as `Phase.Params().Set(...)`."""

    class Params(TypedParams):
        start: float | None = field(None, doc="The first value. If unset, where the last ended.")
        to: float | None = field(None, doc="The value that it heads for. If unset, it holds.")
        length: Steps | None = field(None, ge=0, doc="How long it lasts.")
        until: Steps | None = field(None, ge=0, doc="Where it ends, from the start of the run.")
        shape: Literal[ramps.ShapeName, "inverse_sqrt"] = field("linear", doc="How it travels.")
        power: float | None = field(None, gt=0, doc=ramps.POWER)


def lay_out(phases: Sequence[Phase.Params], clock: Clock) -> None:
    """Gives each phase its `length` in whole steps, in place. The first begins at `clock`.

    A last phase that heads nowhere stays open if the run has no known end.
    """
    written = [phase.until if phase.length is None else phase.length for phase in phases]
    for index, phase in enumerate(phases):
        with under(f"phases[{index}]"):
            checks.not_a_share("until" if phase.length is None else "length", written[index])
            if written[index] is not None:
                end = _stated_end(phase, clock)
            elif index == len(phases) - 1 and phase.to is None and not clock.knows_end:
                return
            else:
                end = _open_end(phases, index, clock)
            if clock.must_fit and clock.knows_end and end.step > clock.run_end().step:
                raise ConfigError(
                    f"ends at {end.describe(written[index])}, after the run, which ends at "
                    f"{clock.run_end().describe(written[index])}. "
                    "Shorten the phases, or raise run.length"
                )
        phase.length, phase.until = end.step - clock.step, None
        clock = end


def _stated_end(phase: Phase.Params, start: Clock) -> Clock:
    if phase.until is None:
        with under("length"):
            return start.after(phase.length or 0)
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
    """Counts the later phases back from the end of the run."""
    later = [phase.length for phase in phases[index + 1 :]]
    if None in later:
        rest = f" until {start.run_end().describe()}" if start.knows_end else ""
        raise ConfigError(
            f"its length and that of phases[{index + 1 + later.index(None)}] are both open, and "
            f"nothing says how they share the time from {start.describe()}{rest}. "
            "Give one of them a length"
        )
    end = run_end = start.run_end(*later)
    for length in reversed(later):
        end = end.before(length or 0)
    is_needed = phases[index].to is not None
    if end.step >= start.step + is_needed:
        return end
    if not start.must_fit:
        return start
    raise ConfigError(
        f"has no room: it would begin at {start.describe(*later)} and end at "
        f"{end.describe(*later)}, for the phases to finish with the run at "
        f"{run_end.describe(*later)}. Shorten the others, or raise run.length"
    )
