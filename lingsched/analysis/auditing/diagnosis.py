"""Finds the simplest account of a log that departs: one fault, or two where both are certain."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lingsched import curves
from lingsched.analysis.auditing import wrong_field, wrong_rate, wrong_step
from lingsched.analysis.auditing.epochs import MeanFit
from lingsched.analysis.auditing.faults import Explanation, Fault, fault
from lingsched.analysis.auditing.readings import Reading, best_first
from lingsched.analysis.auditing.variants import Variants
from lingsched.analysis.auditing.wrong_field import Change, Search
from lingsched.plan.round_numbers import round_to_digits

_SIMPLEST_FIRST: list[Explanation] = [
    wrong_rate.frozen,
    wrong_rate.scale,
    wrong_step.restarts,
    wrong_step.whole_pace,
    wrong_step.constant_lag,
    wrong_step.climbing_pace,
    wrong_step.fractional_pace,
    wrong_rate.late_scale,
    wrong_step.growing_lag,
]
_OF_THE_RATE_ALONE: list[Explanation] = [wrong_rate.scale, wrong_rate.late_scale]
"""These read no clock, so they hold for an epoch's mean, and for a numbering that is not known."""

# A second fault has no fine search to it, since two of those together would fit almost anything.
_IN_MID_RUN: list[Explanation] = [
    wrong_rate.frozen,
    wrong_step.restarts,
    wrong_rate.late_scale,
    wrong_step.exact_growing_lag,
]
_BESIDE_A_SCALE: list[Explanation] = [
    wrong_step.whole_pace,
    wrong_step.constant_lag,
    wrong_step.climbing_pace,
    *_IN_MID_RUN,
]

_MANY_LAGS = 5
_ROWS_FOR_EACH_OF_TWO = 8
_DIGITS_OF_A_ROUND_FACTOR = 2
_FIRST_FIELDS_FOLLOWED = 4


class Diagnosis(NamedTuple):
    """Faults that explain every row, the reading under which they do, and any remarks."""

    faults: list[Fault]
    reading: Reading
    remarks: tuple[str, ...] = ()


def diagnose(readings: list[Reading], variants: Variants, *, by_epoch: bool) -> Diagnosis:
    """Explains a log under one of its `readings`, of which none matches and the first is best."""
    best = readings[0]
    found = _one_fault(readings, _SIMPLEST_FIRST, by_epoch=by_epoch)
    if found is not None:
        kind = found.faults[0]["kind"]
        # Any slower curve can be told as many lags, each with its own number. A field has one.
        if kind == "lag" and len(found.faults) >= _MANY_LAGS:
            return _one_field(readings, Search(variants)) or found
        # A longer run looks like a slow pace, and a floor like a freeze.
        if variants.has_facts and kind in ("pace", "frozen"):
            return found._replace(remarks=_fields_that_fit_too(readings, variants))
        return found
    search = Search(variants)
    found = _one_field(readings, search)
    if found is None and np.isfinite(best.fit.rates).all():
        found = (
            _scale_and_another(readings, by_epoch=by_epoch)
            or _restart_and_another(best)
            or _field_and_another(readings, search, by_epoch=by_epoch)
        )
    if found is not None:
        return found
    unexplained = fault("unexplained", _departure_step(best), "no known fault fits.")
    if search.is_cut_short:
        return Diagnosis([unexplained], best, ("the plan has too many fields to try them all",))
    return Diagnosis([unexplained], best)


def _fields_that_fit_too(readings: list[Reading], variants: Variants) -> tuple[str, ...]:
    changes = Search(variants).changes(readings)
    if not changes:
        return ()
    likeliest = changes[0]
    override = shlex.quote(likeliest.setting.override(likeliest.value))
    return (f"the log would also match with --set {override}",)


def _departure_step(reading: Reading) -> int:
    return int(reading.fit.steps[reading.rows_explained])


def _one_fault(
    readings: list[Reading], kinds: list[Explanation], *, by_epoch: bool
) -> Diagnosis | None:
    for explanation in kinds:
        is_of_rate = explanation in _OF_THE_RATE_ALONE
        # A fault of the clock tries both numberings of updates itself, so the best reading is
        # enough for it. It does not try the conventions for epochs.
        tried = readings if is_of_rate or by_epoch else readings[:1]
        for reading in tried:
            if isinstance(reading.fit, MeanFit) and not is_of_rate:
                continue
            faults = explanation(reading.fit, reading.rows_explained, reading.numbered_from)
            if faults:
                return Diagnosis(faults, reading)
    return None


def _one_field(readings: list[Reading], search: Search) -> Diagnosis | None:
    changes = search.changes(readings)
    if not changes:
        return None
    reading = _under_convention(readings, changes[0].reading)
    finding = wrong_field.as_fault(changes, _departure_step(reading), search.variants.made)
    return Diagnosis([finding], reading)


def _under_convention(readings: list[Reading], like: Reading) -> Reading:
    return next(reading for reading in readings if reading.convention == like.convention)


def _has_rows_left(readings: list[Reading]) -> bool:
    """Whether enough rows depart to be certain of a further fault, under any convention."""
    return all(
        np.count_nonzero(reading.fit.departing(reading.numbered_from)) >= _ROWS_FOR_EACH_OF_TWO
        for reading in readings
    )


def _scale_and_another(readings: list[Reading], *, by_epoch: bool) -> Diagnosis | None:
    """A factor over the whole run, and a second fault. Only one factor may allow of that."""
    found = []
    for factor in _likely_factors(readings):
        scaled = best_first([reading.of(reading.fit.scaled(factor)) for reading in readings])
        if not _has_rows_left(scaled):
            continue
        second = _one_fault(scaled, _BESIDE_A_SCALE, by_epoch=by_epoch)
        # A fault that leaves too few rows before it to show the factor makes that a guess.
        if second is None or not _shows_factor(second, readings[0]):
            continue
        reading = _under_convention(readings, second.reading)
        first = wrong_rate.scale_fault(_departure_step(reading), factor)
        found.append(Diagnosis([first, *second.faults], reading))
    return found[0] if len(found) == 1 else None


def _shows_factor(second: Diagnosis, unscaled: Reading) -> bool:
    if second.faults[0]["kind"] not in ("frozen", "scale"):
        return True
    return second.reading.rows_explained - unscaled.rows_explained >= _ROWS_FOR_EACH_OF_TWO


def _likely_factors(readings: list[Reading]) -> list[float]:
    """The factor of the first rows that depart, and round ones near the ratio of the peaks."""
    factors: set[float] = set()
    for head in _heads(readings, readings[0].rows_explained + _ROWS_FOR_EACH_OF_TWO):
        faults = wrong_rate.scale(head.fit, head.rows_explained, head.numbered_from)
        factors.update(finding["factor"] for finding in faults)
    fit = readings[0].fit
    logged_peak = fit.rates.max()
    planned_peak = fit.planned(fit.steps).max()
    if logged_peak > 0 and 0 < planned_peak < np.inf:
        ratio = logged_peak / planned_peak
        for digits in range(1, _DIGITS_OF_A_ROUND_FACTOR + 1):
            factors.add(round_to_digits(ratio, digits))
            factors.add(1 / round_to_digits(1 / ratio, digits))
    return sorted(factors - {1})


def _heads(readings: list[Reading], stop: int) -> list[Reading]:
    """The readings of the first rows only, less any that match those."""
    heads = [reading.of(reading.fit.only(slice(stop))) for reading in readings]
    return [head for head in heads if not head.matches]


def _ever_longer(reading: Reading) -> Iterator[int]:
    """Where to cut the log, to leave ever more rows after its departure."""
    count = _ROWS_FOR_EACH_OF_TWO
    while reading.rows_explained + count < reading.fit.row_count:
        yield reading.rows_explained + count
        count *= 2


def _restart_and_another(reading: Reading) -> Diagnosis | None:
    """One restart, after which the rate froze or was scaled."""
    if isinstance(reading.fit, MeanFit):
        return None
    first: list[Fault] = []
    for stop in _ever_longer(reading):
        head = reading.fit.only(slice(stop))
        faults = wrong_step.restarts(head, reading.rows_explained, reading.numbered_from)
        if len(faults) != 1:
            break
        first = faults
    if not first:
        return None
    curve = reading.fit.curve
    origin = first[0]["from_step"]
    again = curves.Switch([origin], [curve, curves.Shift(curve, origin)])
    fit = reading.fit.against(again)
    # It starts from the departure, since the row at the restart's own step may be of either side.
    rest = reading.of(fit.only(slice(reading.rows_explained, None)))
    if not _has_rows_left([rest]):
        return None
    second = _one_fault([rest], [wrong_rate.frozen, wrong_rate.late_scale], by_epoch=False)
    return None if second is None else Diagnosis([*first, *second.faults], reading)


def _field_and_another(
    readings: list[Reading], search: Search, *, by_epoch: bool
) -> Diagnosis | None:
    """A field that explains the log for a while, and then a fault in mid-run or a second field."""
    changes: list[Change] = []
    for stop in _ever_longer(readings[0]):
        among = [change.setting for change in changes] or None
        longer = search.changes(_heads(readings, stop), among)
        if not longer:
            break
        changes = longer
    for change in changes[:_FIRST_FIELDS_FOLLOWED]:
        curve = change.reading.fit.curve
        changed = best_first([reading.of(reading.fit.against(curve)) for reading in readings])
        if not _has_rows_left(changed):
            continue
        second = _one_fault(changed, _IN_MID_RUN, by_epoch=by_epoch) or _one_field(
            changed, Search(search.variants.after(change.setting, change.value))
        )
        if second is None or second.faults[0].get("field") == change.setting.path:
            continue
        reading = _under_convention(readings, second.reading)
        first = wrong_field.as_fault([change], _departure_step(reading))
        # Neither of two fields makes the log match alone, so each finding has both overrides.
        first["overrides"] = second.faults[0].get("overrides", first["overrides"])
        return Diagnosis([first, *second.faults], reading)
    return None
