"""Explains a log that departs: splits it where the run's behaviour changes, with a fault for each.

The search adds one fault at a time. Each kind is fitted from the first row that is still
unexplained, for as far as it goes. The few explanations that reach furthest are extended, until
some reproduce every row, and the cheapest of those wins. A part of one is never reported alone.
"""

import math
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from lingsched.analysis.auditing import costs, findings, single_faults
from lingsched.analysis.auditing.epochs import MeanFit
from lingsched.analysis.auditing.field_search import FieldSearch, with_alternatives
from lingsched.analysis.auditing.findings import Diagnosis
from lingsched.analysis.auditing.fitting import Fit
from lingsched.analysis.auditing.readings import Reading
from lingsched.analysis.auditing.segments import ROWS_BY_CHANCE, Behaviour, Segment
from lingsched.analysis.auditing.single_faults import FRACTIONAL_RATIOS, WHOLE_RATIOS
from lingsched.analysis.auditing.variants import Variants
from lingsched.logs import Log
from lingsched.logs.log import describe_step
from lingsched.plan.sampling import Values
from lingsched.run import Run

_MAX_FAULTS = 4
"""The end of a fault counts as one too. Repeated restarts count as one, as do skipped updates."""

_BEAM_WIDTH = 4
_MANY_LAGS = 5
_ROWS_THAT_SHOW_NUMBERING = 8
_MAX_DIGITS_IN_A_ROW = 7
"""A row is compared only to the precision of float32."""


class Explanation(NamedTuple):
    """A way to read the log, and segments that follow on from where it departs from the plan."""

    reading: Reading
    segments: tuple[Segment, ...] = ()

    @property
    def plan(self) -> Behaviour:
        """The behaviour with no faults."""
        return Behaviour(self.reading.fit.curve, self.reading.numbered_from)

    @property
    def as_planned(self) -> Segment:
        """The rows before the departure."""
        return Segment(0, self.reading.rows_explained, self.plan)

    @property
    def last(self) -> Segment:
        """The last segment, or else that of the rows before the departure."""
        return self.segments[-1] if self.segments else self.as_planned

    @property
    def cost(self) -> float:
        """The digits that it takes to write down all the faults."""
        pairs = pairwise([self.as_planned, *self.segments])
        return sum(costs.of_segment(self.reading.fit, *pair) for pair in pairs)

    @property
    def lag_count(self) -> int:
        """How many values the lag takes, without restarts."""
        return len({each.lag for _, _, each in self.segments if not each.is_restart})

    @property
    def is_complete(self) -> bool:
        """Whether every row is explained."""
        return self.last.stop == self.reading.fit.row_count

    def extended(self, segments: list[Segment]) -> "Explanation":
        """Appends segments. The first replaces any earlier ones whose rows it also reproduces."""
        kept = list(self.segments)
        first, *rest = segments
        fit = self.reading.fit
        while kept and first.behaviour.first_mismatch(fit, kept[-1].start) >= first.stop:
            if kept[-1].behaviour == replace(first.behaviour, lag=self.plan.lag):
                break  # A lag may have begun anywhere in a plateau, and is reported where it shows.
            first = first._replace(start=kept.pop().start)
        if kept and kept[-1].behaviour.lag != self.plan.lag:
            # Rounding may have left the earlier lag open, and the new rows then settle it.
            start, stop, behaviour = kept[-1]
            behaviour = replace(behaviour, lag=first.behaviour.lag)
            if behaviour.stuck_at is None and behaviour.first_mismatch(fit, start) >= stop:
                kept[-1] = Segment(start, stop, behaviour)
        return self._replace(segments=(*kept, first, *rest))


def diagnose(readings: list[Reading], variants: Variants, log: Log) -> Diagnosis:
    """Explains a log under one of its `readings`, of which none matches and the first is best."""
    if log.epochs is None and readings[0].rows_explained < _ROWS_THAT_SHOW_NUMBERING:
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
        return Diagnosis([unexplained], best, math.inf, remarks)

    remarks = ()
    only, *others = found.segments
    behaviour = only.behaviour
    jump = abs(behaviour.lag - found.plan.lag)
    is_skipping = 0 < jump <= single_faults.MAX_UPDATES_SKIPPED_AT_ONCE
    # A longer run looks like a slow pace or, after a plateau, like a lag. A floor looks like a
    # frozen rate, and a peak like a scale.
    if variants.has_facts and not (
        others or behaviour.changes or behaviour.is_restart or is_skipping
    ):
        equivalent = fields.fit(found.reading.fit, found.plan, only.start, start=0)
        # A value of 0 switches a part of the plan off, which nobody would want as a fix.
        equivalent = [
            s for s in equivalent if s.stop == only.stop and s.behaviour.changes[-1].value
        ]
        confirmed = [segment for segment in equivalent if fields.confirms(segment)]
        if confirmed:
            found = found._replace(segments=(with_alternatives(confirmed[0], confirmed),))
        elif equivalent:
            override = shlex.quote(equivalent[0].behaviour.changes[-1].override)
            remarks = (f"the log would match with --set {override}",)
    described = findings.describe(found.plan, found.segments, found.reading, log, variants.run)
    # A length that the log states takes no digits of the explanation.
    is_stated = not others and fields.confirms(found.last)
    return Diagnosis(described, found.reading, 0 if is_stated else found.cost, remarks)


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
    earlier: list[Explanation] = []
    beam = starts
    for _ in range(_MAX_FAULTS):
        children = list(_children(beam, lambda parent: _faults(parent, variants.run)))
        children += _children(earlier, _two_at_once)
        # Any slower curve can be told as many lags, each with its own number. A field has only one.
        if not any(each.is_complete and each.lag_count < _MANY_LAGS for each in children):
            children += _children(beam, lambda parent: _other_settings(parent, fields))
        children.sort(key=lambda each: (-each.last.stop, each.cost, each.reading.numbered_from))
        if children and children[0].is_complete:
            return children[0]
        distinct: dict[object, Explanation] = {}
        for each in children:
            if each.last.stop >= children[0].last.stop - ROWS_BY_CHANCE:
                distinct.setdefault((each.reading.convention, each.last.summary), each)
        earlier, beam = beam, list(distinct.values())[:_BEAM_WIDTH]
    return None


def _children(
    parents: list[Explanation], fit_faults: Callable[[Explanation], Iterator[list[Segment]]]
) -> Iterator[Explanation]:
    """Extends each parent with each fault that the rows show, and that is no fit by chance."""
    for parent in parents:
        for segments in filter(None, fit_faults(parent)):
            child = parent.extended(segments)
            evidence = _evidence(parent, child)
            # Some number fits almost any one row. A fault that recurs pays only for its first time.
            cost = parent.extended(segments[:1]).cost - parent.cost
            if len(evidence) > 1 and costs.is_shown(cost, evidence):
                yield child


def _evidence(parent: Explanation, child: Explanation) -> Values:
    """For each row that only the child explains, the digits by which the parent misses it."""
    behaviour = parent.last.behaviour
    rows = slice(parent.last.stop, child.last.stop)
    fit = behaviour.applied_to(parent.reading.fit)
    with np.errstate(all="ignore"):
        misses = np.abs(fit.expected(rows, behaviour.lag) - fit.rates[rows]) / fit.slack[rows]
    return np.asarray(np.minimum(np.log10(1 + misses[misses > 1]), _MAX_DIGITS_IN_A_ROW))


def _bases(parent: Explanation) -> list[Behaviour]:
    """A new fault comes on top of the earlier ones, or in their place."""
    last = parent.last.behaviour
    # A field's alternatives were tried on the rows so far, and may not fit the later ones.
    changes = tuple(change._replace(alternatives=()) for change in last.changes)
    return list(dict.fromkeys([replace(last, stuck_at=None, changes=changes), parent.plan]))


def _faults(parent: Explanation, run: Run) -> Iterator[list[Segment]]:
    """Fits each kind of fault but a field where the parent ends. The earlier one wins a tie."""
    fit, row, bases = parent.reading.fit, parent.last.stop, _bases(parent)
    for base in bases:
        yield single_faults.no_new_fault(fit, base, row)
        yield single_faults.scale(fit, base, row)
    # A rate that goes from one constant to another is a step schedule, and not frozen twice.
    if parent.last.behaviour.stuck_at is None:
        yield single_faults.frozen(fit, bases[0], row)
    # But for a shift, the faults of a clock have too many values to average over epochs.
    if not isinstance(fit, MeanFit) and not parent.segments:
        for ratios, climbs in product([WHOLE_RATIOS, FRACTIONAL_RATIOS], [False, True]):
            yield single_faults.pace(fit, parent.plan, row, ratios, climbs=climbs)
        yield single_faults.paced_by_examples(fit, parent.plan, row, run)
    for base in bases:
        yield single_faults.shift(fit, base, row)
    if not isinstance(fit, MeanFit):
        yield single_faults.skipped_updates(fit, bases[0], row)


def _other_settings(parent: Explanation, fields: FieldSearch) -> Iterator[list[Segment]]:
    """Fits another value of each field where the parent ends."""
    fit, (start, row, _), bases = parent.reading.fit, parent.last, _bases(parent)
    yield from ([each] for each in fields.fit(fit, bases[0], row, start)[:_BEAM_WIDTH])
    # The field may also have changed only here, as at a resume.
    for base in bases if row > start + 1 else []:
        yield from ([each] for each in fields.fit(fit, base, row, start=row)[:_BEAM_WIDTH])


def _two_at_once(parent: Explanation) -> Iterator[list[Segment]]:
    """Fits the pairs of faults that may begin at the same row, where neither fits alone."""
    fit, row = parent.reading.fit, parent.last.stop
    if _is_straight(fit):
        return  # Two faults would turn any line into any other, so a straight log shows neither.
    if not parent.segments and not isinstance(fit, MeanFit):
        yield single_faults.pace(fit, parent.plan, row, WHOLE_RATIOS, fits_factor=True)
        yield single_faults.pace_after_skips(fit, parent.plan, row)
    yield single_faults.shift(fit, _bases(parent)[0], row, fits_factor=True)


def _is_straight(fit: Fit) -> bool:
    """Whether the rows are on one line, but for the zeros at which a decay may stay."""
    rows = np.flatnonzero(fit.rates)
    if len(rows) == 0:
        return True
    ends = rows[[0, -1]]
    line = np.interp(fit.steps[rows], fit.steps[ends], fit.rates[ends])
    return bool((np.abs(line - fit.rates[rows]) <= fit.slack[rows] + fit.slack[ends].max()).all())
