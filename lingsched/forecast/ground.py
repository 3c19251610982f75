"""Where the law can be trusted. Each doubt is a sentence that names the run which would remove it.

The thresholds come from language models of 25M to 400M weights: see `docs/forecast.md`.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lingsched.analysis.sampling import Values
from lingsched.errors import ConfigError
from lingsched.forecast.rates import Rates
from lingsched.forecast.runs import MeasuredRun
from lingsched.hyperparams import plain
from lingsched.run import Run

_DECAYED_TO = 0.2
_LEAST_SEPARATION = 0.35
_SAME_PEAK_WITHIN = 0.02
_MOST_TIMES_LONGER = 4
_LARGEST_MISFIT = 0.003
"""As a share of the loss, beyond its noise. The published runs are fitted five times as well."""

_TRAPEZOID = "holds its peak for half of its steps or more, and then decays to under 20% of it"


def of_runs(runs: Sequence[MeasuredRun], separation: float) -> Iterator[str]:
    """The doubts about fitting these runs at all."""
    first = runs[0]
    for run in runs:
        if run.departure:
            yield (
                f"{run.log} did not follow its plan: {run.departure}. Give the plan that it did "
                "follow, which `lingsched audit` and `lingsched infer` help to find"
            )
        if (step := run.rates.second_warmup()) is not None:
            yield (
                f"{run.log} warms up again at step {step:,}, where the law is untested. "
                f"In its place, fit a run that {_TRAPEZOID}"
            )
        for difference in _differences(run.rates, first.rates):
            yield (
                f"{run.log} has {difference} of {first.log}, and one law fits only runs that "
                "differ in nothing but their decay and length. Leave one of them out"
            )
    lowest = min(_lowest_share(run) for run in runs)
    if lowest > _DECAYED_TO * (1 + 1e-9):
        yield (
            f"no fitted run has decayed: the lowest logged point is at {lowest:.0%} of the peak. "
            f"Add a run that {_TRAPEZOID}. `lingsched branch --cooldown` makes one of a checkpoint"
        )
    elif separation < _LEAST_SEPARATION:
        yield (
            "the fitted runs cannot separate the law's terms: their rate is falling nearly all the "
            f"time, so the gain from that looks like progress. Add a run that {_TRAPEZOID}"
        )


def of_fit(run: MeasuredRun, fitted: Values) -> Iterator[str]:
    """The doubt that remains if the law, which gives `fitted`, does not describe a run."""
    misses = np.abs(fitted - run.losses)
    if np.mean(misses / run.losses) > _LARGEST_MISFIT + 2 * run.noise():
        yield (
            f"the law misses {run.log} by {misses.mean():.3g} on average, which is more than "
            "noise. Fit only runs of one model on one data set, with no spike or change of data"
        )


def of_candidate(candidate: Rates, runs: Sequence[MeasuredRun]) -> Iterator[str]:
    """The doubts about asking the fitted law for this plan."""
    for difference in _differences(candidate, runs[0].rates):
        yield (
            f"it has {difference} of the fitted runs, and the law does not carry over. Fit a run "
            f"that has this plan's peak, batch size and optimizer, {_TRAPEZOID}"
        )
    if (step := candidate.second_warmup()) is not None:
        yield (
            f"it warms up again at step {step:,}, where the law is untested. No fitted run can "
            "make up for that: only a run of this plan itself will tell"
        )
    longest = max(run.rates.length for run in runs)
    if candidate.length > _MOST_TIMES_LONGER * longest:
        needed = math.ceil(candidate.length / _MOST_TIMES_LONGER)
        yield (
            f"its {candidate.length:,} steps are more than {_MOST_TIMES_LONGER} times the "
            f"{longest:,} of the longest fitted run. Add a run of {needed:,} steps or more"
        )
    earliest = min(int(run.steps[0]) for run in runs)
    if candidate.length < earliest:
        yield (
            f"it ends at step {candidate.length:,}, before the first fitted point at {earliest:,}. "
            f"Add a run of at most {4 * candidate.length:,} steps"
        )
    if any(candidate.plan[candidate.name].Trackers()):
        yield (
            "it has a DevBased, whose drops only a run of this plan itself will tell. "
            "Write the drops that you expect as a PiecewiseConstant"
        )


def assumptions(candidate: Rates, runs: Sequence[MeasuredRun]) -> Iterator[str]:
    """What may make the forecast wrong, but is no reason to refuse it."""
    fitted = runs[0].rates
    states_batch = any(rates.plan.run.params.batch_size for rates in (candidate, fitted))
    if states_batch and _unit_of_batches(candidate.plan.run, fitted.plan.run) is None:
        yield "its batch size cannot be compared with the runs', and is taken to be the same"
    warmups = [max(run.rates.peak_step, 1) for run in runs]
    if not min(warmups) / 4 <= max(candidate.peak_step, 1) <= 4 * max(warmups):
        yield (
            f"its warm-up of {candidate.peak_step:,} steps is unlike those of the fitted runs, "
            "and the law knows little of warm-ups"
        )
    others = [name for name in candidate.plan if name != candidate.name]
    if others:
        yield f"the law sees only {candidate.name}, and not {', '.join(others)}"


def _lowest_share(run: MeasuredRun) -> float:
    """The lowest rate at a fitted point, as a share of the peak."""
    return float(run.rates.values[run.steps].min()) / run.rates.peak


def _differences(one: Rates, other: Rates) -> Iterator[str]:
    """Each is worded to go between `has` and `of the other run`."""
    if not math.isclose(one.peak, other.peak, rel_tol=_SAME_PEAK_WITHIN):
        yield f"a peak of {one.peak:.4g} in place of the {other.peak:.4g}"
    unit = _unit_of_batches(one.plan.run, other.plan.run)
    if unit is not None:
        changes = {0, *one.plan.run.batch_changes(), *other.plan.run.batch_changes()}
        for step in sorted(step for step in changes if step < max(one.length, other.length)):
            # Beyond a run's end, its last size is all that is known.
            size, other_size = (
                rates.plan.run.batch_size_at(min(step, rates.length - 1), unit)
                for rates in (one, other)
            )
            if size != other_size:
                yield f"a batch of {size:,} {unit} at step {step:,} in place of the {other_size:,}"
                break
    sections = [rates.plan.params.optimizer for rates in (one, other)]
    if None not in sections and _settings(one) != _settings(other):
        yield "other optimizer settings than those"


def _settings(rates: Rates) -> object:
    """What the optimizer does, however the section spells its defaults."""
    optimizer = rates.plan.require_optimizer()
    fixed = {
        key: value for key, value in optimizer.values.items() if key not in optimizer.schedules
    }
    groups = plain.to_plain(rates.plan.params.optimizer.groups)
    return optimizer.name, fixed, optimizer.clip_norm or None, groups


def _unit_of_batches(one: Run, other: Run) -> str | None:
    """A unit in which both runs can count a batch. Tokens also tell sequence lengths apart."""
    for unit in ("tokens", "examples"):
        try:
            one.batch_size_at(0, unit)
            other.batch_size_at(0, unit)
        except ConfigError:
            continue
        return unit
    return None
