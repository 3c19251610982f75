"""`Phase`, and the computation of where each phase in a list begins and ends."""

from collections.abc import Sequence
from typing import Literal

from lingsched.errors import ConfigError, error_path
from lingsched.hyperparams import TypedParams, field
from lingsched.run import Clock
from lingsched.schedule import checks, ramps
from lingsched.units import Steps


class Phase:
    """One entry in the `phases` of a `Phases` or a `Branch`. A dict of its fields also works.

    It has `length` or `until`. One phase in a list may have neither, and fills the rest of the run.

    >>> from lingsched.schedule import Phases
    >>> warm_up = Phase.Params().Set(start=0, to=1, length=100)
    >>> Phases.Params().Set(phases=[warm_up, {"to": 0, "until": 500}]).Instantiate()(300)
    0.5
    """

    class Params(TypedParams):
        start: float | None = field(None, doc="The first value. If unset, the previous value.")
        to: float | None = field(None, doc="The final value. If unset, the phase is flat.")
        length: Steps | None = field(None, ge=0, doc="How long it lasts.")
        until: Steps | None = field(None, ge=0, doc="Where it ends, from the start of the run.")
        shape: Literal[ramps.ShapeName, "inverse_sqrt"] = field("linear", doc="How to interpolate.")
        power: float | None = field(None, gt=0, doc=ramps.POWER_DOC)


def lay_out(phases: Sequence[Phase.Params], clock: Clock) -> None:
    """Sets each phase's `length` in whole steps, in place. The first phase begins at `clock`.

    A last phase without `to` is left without a length, and lasts forever, if the run has no known
    end.
    """
    start = clock
    for index, phase in enumerate(phases):
        name = "until" if phase.length is None else "length"
        written = phase.Get(name)
        is_last = index == len(phases) - 1
        with error_path(f"phases[{index}]"):
            checks.reject_fraction(name, written)
            if written is not None:
                end = _explicit_end(phase, start)
            elif is_last and phase.to is None and not start.knows_end:
                return
            else:
                end = _infer_end(phases, index, start)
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


def _explicit_end(phase: Phase.Params, start: Clock) -> Clock:
    """Returns the end of a phase that has `length` or `until`."""
    if phase.until is None:
        assert phase.length is not None
        with error_path("length"):
            return start.after(phase.length)
    if phase.length is not None:
        raise ConfigError(f"has both length ({phase.length}) and until ({phase.until}). Remove one")
    with error_path("until"):
        end = start.at(phase.until)
    if end.step < start.step:
        raise ConfigError(
            f"is {end.describe(phase.until)}, which overlaps what comes before: that ends at "
            f"{start.describe(phase.until)}. It counts from the start of the run, so raise it, "
            "or write length",
            "until",
        )
    return end


def _infer_end(phases: Sequence[Phase.Params], index: int, start: Clock) -> Clock:
    """Infers the end of a phase with no length, so that the later phases end with the run."""
    later: list[Steps] = []
    for later_index in range(index + 1, len(phases)):
        length = phases[later_index].length
        if length is None:
            until = f" until {start.run_end().describe()}" if start.knows_end else ""
            raise ConfigError(
                f"has no length, and neither has phases[{later_index}], so the time from "
                f"{start.describe()}{until} cannot be divided between them. Give one a length"
            )
        later.append(length)
    run_end = start.run_end(*later)
    end = run_end
    for length in reversed(later):
        end = end.before(length)
    # A flat phase may be empty, but an empty ramp would be a jump.
    min_steps = 0 if phases[index].to is None else 1
    if end.step - start.step >= min_steps:
        return end
    if not start.must_fit:
        return start
    raise ConfigError(
        f"has no room: it would begin at {start.describe(*later)} and end at "
        f"{end.describe(*later)}, for the phases to finish with the run at "
        f"{run_end.describe(*later)}. Shorten the others, or raise run.length"
    )
