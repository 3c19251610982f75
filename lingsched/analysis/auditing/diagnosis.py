"""Explains a log that departs: splits it where the run's behaviour changes, with a fault for each.

The search adds one fault at a time, the simplest kinds first. Each is fitted from the first row
that is still unexplained, for as far as it goes. The few explanations that reach furthest are
extended, until one reproduces every row. A part of an explanation is never reported alone.
"""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing import findings, single_faults
from lingsched.analysis.auditing.epochs import MeanFit
from lingsched.analysis.auditing.field_search import FieldSearch
from lingsched.analysis.auditing.findings import Finding
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.segments import ROWS_BY_CHANCE, Behaviour, Segment
from lingsched.analysis.auditing.single_faults import FRACTIONAL_RATIOS, WHOLE_RATIOS
from lingsched.analysis.auditing.variants import Variants
from lingsched.logs import Log
from lingsched.logs.log import describe_step

_MAX_FAULTS = 4
"""The end of a fault counts as one too. Repeated restarts count as one, as do skipped updates."""

_BEAM_WIDTH = 4
_MANY_LAGS = 5
# Some number fits almost any one row. A fault that is not the only one, or that is found by a fine
# search, needs more evidence yet.
_ROWS_FOR_A_FAULT = 2
_ROWS_FOR_A_FIELD = 3
_ROWS_FOR_CERTAINTY = 8


class Explanation(NamedTuple):
    """A way to read the log, and segments that follow on from where it departs from the plan."""

    reading: Reading
    segments: tuple[Segment, ...] = ()

    @property
    def plan(self) -> Behaviour:
        """The behaviour with no faults."""
        return Behaviour(self.reading.fit.curve, self.reading.numbered_from)

    @property
    def last(self) -> Segment:
        """The last segment, or else that of the rows before the departure."""
        return (Segment(0, self.reading.rows_explained, self.plan), *self.segments)[-1]

    @property
    def is_complete(self) -> bool:
        """Whether every row is explained."""
        return self.last.stop == self.reading.fit.row_count

    def extended(self, segments: list[Segment]) -> "Explanation":
        """Appends segments. The first replaces any earlier ones whose rows it also reproduces."""
        kept = list(self.segments)
        first, *rest = segments
        while (
            kept and first.behaviour.first_mismatch(self.reading.fit, kept[-1].start) >= first.stop
        ):
            first = first._replace(start=kept.pop().start)
        return self._replace(segments=(*kept, first, *rest))


class Diagnosis(NamedTuple):
    """The findings, the reading under which they hold, and any remarks."""

    findings: list[Finding]
    reading: Reading
    remarks: tuple[str, ...] = ()


class _Candidate(NamedTuple):
    """The segments of one more fault, and how many of their rows must depart without it."""

    segments: list[Segment]
    min_rows: int


def diagnose(readings: list[Reading], variants: Variants, log: Log) -> Diagnosis:
    """Explains a log under one of its `readings`, of which none matches and the first is best."""
    if log.epochs is None and readings[0].rows_explained < _ROWS_FOR_CERTAINTY:
        # So few rows do not show how updates are numbered, so a lag is given as the log has it.
        readings = sorted(readings, key=lambda reading: reading.numbered_from)
    fields = FieldSearch(variants, log)
    found = _search([Explanation(reading) for reading in readings], fields, variants)
    if found is None:
        best = max(readings, key=lambda reading: reading.rows_explained)
        step = best.fit.steps[best.rows_explained]
        remarks = ("the plan has too many fields to try them all",) if fields.is_cut_short else ()
        departing = best.fit.steps[best.fit.departing(best.numbered_from)]
        text = f"no known fault fits. {len(departing):,} of the {best.fit.row_count:,} rows differ"
        if best.fit.row_count == 1:
            text = "one row is too few to show a cause"
        elif departing[-1] < best.fit.steps[-1]:
            text += f", and none after {describe_step(log, departing[-1], best.first_epoch)}"
        unexplained = findings.finding("unexplained", step, f"{text}.")
        return Diagnosis([unexplained], best, remarks)

    remarks = ()
    only, *others = found.segments
    behaviour = only.behaviour
    jump = abs(behaviour.lag - found.plan.lag)
    is_skipping = 0 < jump <= findings.MAX_UPDATES_SKIPPED_AT_ONCE
    # A longer run looks like a slow pace or, after a plateau, like a lag. A floor looks like a
    # frozen rate, and a peak like a scale.
    if variants.has_facts and not (
        others or behaviour.changes or behaviour.is_restart or is_skipping
    ):
        equivalent = fields.fit(found.reading.fit, found.plan, only.start, start=0)
        equivalent = [segment for segment in equivalent if segment.stop == only.stop]
        confirmed = [segment for segment in equivalent if fields.confirms(segment)]
        if confirmed:
            found = found._replace(segments=(confirmed[0],))
        elif equivalent:
            override = shlex.quote(equivalent[0].behaviour.changes[-1].override)
            remarks = (f"the log would match with --set {override}",)
    described = findings.describe(found.plan, found.segments, found.reading, log, variants.run)
    return Diagnosis(described, found.reading, remarks)


def is_only_a_lag(reading: Reading) -> bool:
    """Returns whether a constant or growing lag explains every row of a reading that departs."""
    start = Explanation(reading)
    for fault in (single_faults.skipped_updates, single_faults.shift):
        segments = fault(reading.fit, start.plan, reading.rows_explained)
        if segments and start.extended(segments).is_complete:
            is_constant = segments[0].behaviour.first_mismatch(reading.fit, 0) == segments[0].stop
            return fault is single_faults.skipped_updates or is_constant
    return False


def _search(
    starts: list[Explanation], fields: FieldSearch, variants: Variants
) -> Explanation | None:
    if not np.isfinite(starts[0].reading.fit.rates).all():
        return None
    conventions = [start.reading.convention for start in starts]

    def furthest_first(each: Explanation) -> tuple[int, int]:
        return -each.last.stop, conventions.index(each.reading.convention)

    beam = starts
    for count in range(1, _MAX_FAULTS + 1):
        steps = [(parent, _one_more_fault(parent, fields, variants)) for parent in beam]
        if count == 2:
            steps = [(start, _scale_and_another(start)) for start in starts] + steps
        partial: dict[object, Explanation] = {}
        # The parents take turns, so that the simplest kind of fault is tried on all of them first.
        while steps:
            parent, candidates = steps.pop(0)
            candidate = next(candidates, None)
            if candidate is None:
                continue
            steps.append((parent, candidates))
            if not candidate.segments:
                continue
            child = parent.extended(candidate.segments)
            is_alone = count == 1 and child.is_complete
            min_rows = candidate.min_rows if is_alone else _ROWS_FOR_CERTAINTY
            if _departing_rows(parent, child) < min_rows or _is_only_another_line(child):
                continue
            if child.is_complete:
                return child
            partial.setdefault((child.reading.convention, child.last.summary), child)
        beam = sorted(partial.values(), key=furthest_first)[:_BEAM_WIDTH]
        beam = [each for each in beam if each.last.stop >= beam[0].last.stop - ROWS_BY_CHANCE]
    return None


def _departing_rows(parent: Explanation, child: Explanation) -> int:
    """Counts the rows that the child explains, and that the parent's last behaviour does not."""
    behaviour = parent.last.behaviour
    rows = slice(parent.last.stop, child.last.stop)
    fit = behaviour.applied_to(parent.reading.fit)
    return int(np.count_nonzero(fit.departing(behaviour.lag, rows)))


def _is_only_another_line(explanation: Explanation) -> bool:
    """Whether a factor and a lag begin together at the last segment, and its rows are straight.

    The two can turn any straight decay into any other, such as a shorter cooldown. So the rows
    are no evidence of either, unless the rate jumps to them.
    """
    start, stop, now = explanation.last
    *_, before, _ = explanation.plan, *(each.behaviour for each in explanation.segments)
    if now.factor == before.factor or now.lag == before.lag:
        return False
    fit = now.applied_to(explanation.reading.fit)
    edge = np.array([max(start - 1, 0), start])
    gaps = fit.expected(edge, now.lag)
    gaps = gaps - before.applied_to(explanation.reading.fit).expected(edge, before.lag)
    if start > 0 and gaps.prod() > 0 and abs(gaps[0]) > fit.slack[start - 1]:
        return False  # The two curves do not meet between these rows.
    rows = start + np.flatnonzero(fit.rates[start:stop])  # Each such decay then stays at 0.
    if len(rows) == 0:
        return True
    ends = rows[[0, -1]]
    line = np.interp(fit.steps[rows], fit.steps[ends], fit.expected(ends, now.lag))
    return bool(fit.agrees(rows, line).all())


def _one_more_fault(
    parent: Explanation, fields: FieldSearch, variants: Variants
) -> Iterator[_Candidate]:
    """Fits each kind of fault where the parent ends, in the order of simplicity."""
    fit = parent.reading.fit
    start, row, last = parent.last
    is_first = not parent.segments
    # The new fault comes on top of the earlier ones, or in their place.
    bases = list(dict.fromkeys([replace(last, stuck_at=None), parent.plan]))
    # A clock cannot be fitted to the means of epochs.
    clock_bases = [] if isinstance(fit, MeanFit) else bases
    first_bases = clock_bases if is_first else []

    for base in bases:
        yield _Candidate([] if is_first else single_faults.no_new_fault(fit, base, row), 1)
    # A rate that goes from one constant to another is a step schedule, and not frozen twice.
    stuck = single_faults.frozen(fit, last, row) if last.stuck_at is None else []
    frozen = _Candidate(stuck, _ROWS_FOR_A_FAULT)
    # Where the plan is flat, a rate that stays as it was is frozen, and any other is scaled.
    is_unchanged = row > 0 and fit.agrees(row - 1, fit.rates[row])
    yield frozen if is_unchanged else _Candidate([], 1)
    is_scaled = False
    for base in bases:
        scaled = single_faults.scale(fit, base, row)
        is_scaled |= bool(scaled and stuck and scaled[0].stop >= stuck[0].stop)
        yield _Candidate(scaled, _ROWS_FOR_A_FAULT + (row > 1))
    yield _Candidate([], 1) if is_unchanged or is_scaled else frozen
    for base in first_bases:
        yield _Candidate(single_faults.pace(fit, base, row, WHOLE_RATIOS), _ROWS_FOR_A_FAULT)
    lags = single_faults.skipped_updates(fit, bases[0], row) if clock_bases else []
    yield _Candidate(lags if len(lags) == 1 else [], 1)
    for base in clock_bases:
        yield _Candidate(single_faults.shift(fit, base, row), _ROWS_FOR_A_FIELD)
    for base in first_bases:
        # A clock that gains a whole swing between two rows looks like a lag, so that came first.
        climbing = single_faults.pace(fit, base, row, WHOLE_RATIOS, climbs=True)
        yield _Candidate(climbing, _ROWS_FOR_A_FAULT)
        for climbs in (False, True):
            found = single_faults.pace(fit, base, row, FRACTIONAL_RATIOS, climbs=climbs)
            yield _Candidate(found, _ROWS_FOR_CERTAINTY)
        by_examples = single_faults.paced_by_examples(fit, base, row, variants.run)
        yield _Candidate(by_examples, _ROWS_FOR_CERTAINTY)
    # Any slower curve can be told as many lags, each with its own number. A field has only one.
    yield _Candidate(lags if 1 < len(lags) < _MANY_LAGS else [], 1)
    for segment in fields.fit(fit, bases[0], row, start)[:_BEAM_WIDTH]:
        yield _Candidate([segment], _ROWS_FOR_A_FIELD)
    yield _Candidate(lags if len(lags) >= _MANY_LAGS else [], 1)
    # The field may also have changed only here, as at a resume.
    for base in bases if row > start + 1 else []:
        for segment in fields.fit(fit, base, row, start=row)[:_BEAM_WIDTH]:
            yield _Candidate([segment], _ROWS_FOR_CERTAINTY)


def _scale_and_another(start: Explanation) -> Iterator[_Candidate]:
    """Fits a wrong clock together with a factor, since the two may begin at the same row."""
    fit, row = start.reading.fit, start.last.stop
    if not isinstance(fit, MeanFit):
        paced = single_faults.pace(fit, start.plan, row, WHOLE_RATIOS, fits_factor=True)
        yield _Candidate(paced, _ROWS_FOR_CERTAINTY)
        shifted = single_faults.shift(fit, start.plan, row, fits_factor=True)
        yield _Candidate(shifted, _ROWS_FOR_CERTAINTY)
