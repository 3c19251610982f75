"""How much of a run its log covers, and whether the run ended early."""

from dataclasses import dataclass

import numpy as np

from lingsched.analysis.auditing.readings import Reading
from lingsched.logs import Log
from lingsched.logs.log import describe_steps
from lingsched.plan import sampling

_USUAL_GAPS_IN_A_HOLE = 20


@dataclass(frozen=True)
class Coverage:
    """The part of a run that an audit has seen. It says nothing of the steps outside.

    Attributes:
        first_step: The step of the first row that was compared.
        last_step: That of the last.
        run_length: The plan's number of updates or, if it has none, the log's. None if neither.
        share: The part of `run_length` that the rows cover, from 0 to 1. Each row is taken to
            cover the steps since the row before, unless that gap is far longer than usual.
        ended_at: The step at which the run ended, if the log says that it did so early.
        share_of_peak: For such a run, its last logged rate over the plan's highest.
        reaches_end: Whether the last row is within one logging interval of `run_length`.
    """

    first_step: int
    last_step: int
    run_length: int | None = None
    share: float | None = None
    ended_at: int | None = None
    share_of_peak: float | None = None
    reaches_end: bool = False

    def describe_extent(self, log: Log) -> str:
        """How much of the run is covered, in words."""
        if self.share is None or self.run_length is None:
            return "neither the plan nor the log says how long the run is"
        # Rounded down, since 100% is a claim that nothing is missing.
        percent = int(round(self.share * 100, 9))
        share = f"{percent}%" if percent > 0 else "under 1%"
        return f"the log covers {share} of the run's {describe_steps(log, self.run_length)}"

    def describe_end(self) -> list[str]:
        """A sentence if the run ended early, and otherwise none."""
        if self.ended_at is None:
            return []
        sentence = f"the run ended early, at step {self.ended_at:,} of {self.run_length:,}"
        if self.share_of_peak is not None:
            sentence += f", with its rate at {self.share_of_peak:.0%} of the peak"
        return [sentence]


def measure(log: Log, reading: Reading, planned_length: int | None) -> Coverage:
    """The coverage of a log, whose plan has `planned_length` updates or does not say."""
    first = int(log.steps[0])
    last = int(log.steps[-1])
    length = planned_length or log.stated_length
    if not length:
        return Coverage(first, last)
    gaps = np.diff(log.steps)
    is_hole = gaps > _USUAL_GAPS_IN_A_HOLE * np.median(gaps) if len(gaps) else gaps > 0
    # The first gaps may be odd ones, as when step 1 is logged besides every hundredth.
    spacing = int(gaps[~is_hole][-2:].max(initial=1))
    # What is too short to have had a row of its own is not missing.
    own_update = 1 - reading.numbered_from  # A row numbered 699 from 0 shows the 700th update.
    begin = first + own_update - spacing if first > spacing else 0
    end = last + own_update if last + spacing < length else length
    in_holes = int(np.diff(np.minimum(log.steps, length))[is_hole].sum())
    share = max(end - begin - in_holes, 0) / length
    ended_at = _end_of_run(log, spacing) if log.has_ended else None
    if ended_at is None or ended_at >= length or (ended_at != log.stated_length and end == length):
        return Coverage(first, last, length, share, reaches_end=end == length)
    fit = reading.fit
    peak = fit.planned(sampling.sample_steps(fit.curve, length - 1)).max()
    share_of_peak = float(log.rates[-1] / peak) if peak > 0 else None
    return Coverage(first, last, length, share, ended_at, share_of_peak, end == length)


def _end_of_run(log: Log, spacing: int) -> int:
    """The step at which a finished run ended, as nearly as the log tells."""
    last = int(log.steps[-1])
    if log.stated_length is not None and last <= log.stated_length <= last + spacing:
        return log.stated_length
    return last
