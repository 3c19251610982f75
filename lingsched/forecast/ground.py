"""Where the law can be trusted. Each doubt is a sentence that names the run which would remove it.

The thresholds come from language models of 25M to 400M weights: see `docs/forecast.md`.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lingsched.errors import ConfigError
from lingsched.forecast.rates import Rates
from lingsched.forecast.runs import MeasuredRun
from lingsched.hyperparams import plain
from lingsched.plan.sampling import Values
from lingsched.run import Run

_DECAYED_TO = 0.2
_LOGGED_DOWN_TO = 0.5
"""A log's last evaluation is often some way before the end of a steep cooldown."""

_LEAST_SEPARATION = 0.35
_SAME_PEAK_WITHIN = 0.02
_MOST_TIMES_LONGER = 4
_LARGEST_MISFIT = 0.003
"""As a share of the loss, beyond its noise."""

_PLATEAU_LEVEL = 0.99
_SHORTEST_PLATEAU = 0.1
"""As a share of a run's length, among its fitted points. The top of a cosine is shorter."""

_MOST_NOISE = 0.003
_USUAL_LOSSES = (1, 10)

_TRAPEZOID = "holds its peak for half of its steps or more, and then decays to under 20% of it"


def of_runs(runs: Sequence[MeasuredRun], separation: float) -> Iterator[str]:
    """The doubts about fitting these runs at all."""
    first = runs[0]
    for run in runs:
        if run.departure:
            yield (
                f"{run.log} did not follow its plan ({run.departure}). Give the plan that it did "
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
    lowest_logged = min(_lowest_share(run) for run in runs)
    if not any(_has_decayed(run) for run in runs):
        cure = (
            f"Add a run that {_TRAPEZOID}. `lingsched branch --cooldown` makes one of a checkpoint"
        )
        if any(_ends_low(run) for run in runs):
            cure = "Add an evaluation at the last step of the run that cools down"
        yield (
            f"no fitted run has decayed: the lowest logged point is at {lowest_logged:.0%} of the "
            f"peak. {cure}"
        )
    elif separation < _LEAST_SEPARATION or not any(_shows_plateau(run) for run in runs):
        yield (
            "the fitted runs cannot separate the law's terms: their rate is falling nearly all the "
            f"time, so the gain from that looks like progress. Add a run that {_TRAPEZOID}. "
            "If a log begins at a branch, add the run that it branched from"
        )


def of_fit(run: MeasuredRun, fitted: Values) -> Iterator[str]:
    """The doubt that remains if the law, which gives `fitted`, does not describe a run."""
    misses = np.abs(fitted - run.losses)
    if np.mean(misses / run.losses) > _LARGEST_MISFIT + 2 * run.noise():
        yield (
            f"the law misses {run.log} by {misses.mean():.3g} on average, which is more than "
            "noise. Are all runs of one model and data set? If so, leave this one out"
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
    noise = max(run.noise() for run in runs)
    if noise > _MOST_NOISE:
        yield f"the fitted points scatter by {noise:.1%} of the loss. Log more, or evaluate on more"
    lowest, highest = _USUAL_LOSSES
    if not lowest <= runs[0].losses[-1] <= highest:
        yield (
            f"a loss of {runs[0].losses[-1]:.3g} is unlike a language model's in nats, for which "
            "the limits of a tie and of the laws' agreement were found"
        )
    others = [name for name in candidate.plan if name != candidate.name]
    if others:
        yield f"the law sees only {candidate.name}, and not {', '.join(others)}"


def _ends_low(run: MeasuredRun) -> bool:
    return bool(run.rates.values[-1] <= _DECAYED_TO * run.rates.peak * (1 + 1e-9))


def _has_decayed(run: MeasuredRun) -> bool:
    return _ends_low(run) and _lowest_share(run) <= _LOGGED_DOWN_TO


def _shows_plateau(run: MeasuredRun) -> bool:
    held = run.steps[run.rates.values[run.steps] >= _PLATEAU_LEVEL * run.rates.peak]
    return len(held) > 0 and bool(held[-1] - held[0] >= _SHORTEST_PLATEAU * run.rates.length)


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
    if None not in sections:
        own, theirs = _settings(one), _settings(other)
        differing = [key for key in own | theirs if own.get(key) != theirs.get(key)]
        if differing:
            yield f"other optimizer settings ({', '.join(differing)}) than those"


def _settings(rates: Rates) -> dict[str, object]:
    """What the optimizer does, however the section spells its defaults."""
    optimizer = rates.plan.require_optimizer()
    fixed = {
        key: value for key, value in optimizer.values.items() if key not in optimizer.schedules
    }
    groups = plain.to_plain(rates.plan.params.optimizer.groups)
    clip_norm = optimizer.clip_norm or None
    return {"name": optimizer.name, **fixed, "clip_norm": clip_norm, "groups": groups}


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
