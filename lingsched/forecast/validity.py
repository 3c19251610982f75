"""Checks that runs and plans are within the law's range of validity.

Each check yields a sentence for each problem, which names the run that would fix it.
The thresholds come from language models of 25M to 400M parameters: see `docs/forecast.md`.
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

_MAX_FINAL_RATE = 0.2
"""A run has decayed if it ends at or below this fraction of its peak."""

_MAX_LOWEST_LOGGED_RATE = 0.5
"""A log's last evaluation often comes well before the end of a steep cooldown."""

_MIN_SEPARATION = 0.35
_PEAK_RTOL = 0.02
_MAX_LENGTH_RATIO = 4
_MAX_FIT_ERROR = 0.003
"""As a fraction of the loss, in addition to its noise."""

_PLATEAU_LEVEL = 0.99
_MIN_PLATEAU = 0.1
"""As a fraction of a run's length, counting only fitted points. The top of a cosine is shorter."""

_MAX_NOISE = 0.003
_TYPICAL_LOSS_RANGE = (1, 10)

_TRAPEZOID = "holds its peak for half of its steps or more, and then decays to under 20% of it"


def check_runs(runs: Sequence[MeasuredRun], separation: float) -> Iterator[str]:
    """Yields the reasons not to fit these runs."""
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
                f"Replace it with a run that {_TRAPEZOID}"
            )
        for mismatch in _mismatches(run.rates, first.rates):
            yield (
                f"{run.log} has {mismatch} of {first.log}, and one law fits only runs that "
                "differ in their decay and length alone. Leave one of them out"
            )
    lowest_logged = min(_min_logged_rate(run) for run in runs)
    if not any(_has_decayed(run) for run in runs):
        fix = (
            f"Add a run that {_TRAPEZOID}. "
            "`lingsched branch --cooldown` makes one from a checkpoint"
        )
        if any(_ends_low(run) for run in runs):
            fix = "Add an evaluation at the last step of the run that cools down"
        yield (
            f"no fitted run has decayed: the lowest logged point is at {lowest_logged:.0%} of the "
            f"peak. {fix}"
        )
    elif separation < _MIN_SEPARATION or not any(_has_plateau(run) for run in runs):
        yield (
            "the fitted runs cannot separate the law's terms: their rate is falling nearly all the "
            f"time, so the gain from that looks like progress. Add a run that {_TRAPEZOID}. "
            "If a log begins at a branch, add the run that it branched from"
        )


def check_fit(run: MeasuredRun, fitted: Values) -> Iterator[str]:
    """Yields a problem if the law's values, `fitted`, are too far from a run's losses."""
    errors = np.abs(fitted - run.losses)
    if np.mean(errors / run.losses) > _MAX_FIT_ERROR + 2 * run.noise():
        yield (
            f"the law misses {run.log} by {errors.mean():.3g} on average, which is more than "
            "noise. Are all runs of one model and data set? If so, leave this one out"
        )


def check_candidate(candidate: Rates, runs: Sequence[MeasuredRun]) -> Iterator[str]:
    """Yields the reasons not to apply the fitted law to this plan."""
    if mismatches := " of the fitted runs, and ".join(_mismatches(candidate, runs[0].rates)):
        yield (
            f"it has {mismatches} of the fitted runs, and the law does not carry over. Fit a run "
            f"that has this plan's peak, batch size and optimizer, {_TRAPEZOID}"
        )
    if (step := candidate.second_warmup()) is not None:
        yield (
            f"it warms up again at step {step:,}, where the law is untested. No other run can "
            "fix that: run this plan itself"
        )
    longest = max(run.rates.length for run in runs)
    if candidate.length > _MAX_LENGTH_RATIO * longest:
        needed = math.ceil(candidate.length / _MAX_LENGTH_RATIO)
        yield (
            f"its {candidate.length:,} steps are more than {_MAX_LENGTH_RATIO} times the "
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
            "it has a DevBased, whose drops are unknown until the plan is run. "
            "Write the drops that you expect as a PiecewiseConstant"
        )


def list_warnings(candidate: Rates, runs: Sequence[MeasuredRun]) -> Iterator[str]:
    """Yields what may make the forecast wrong, but is no reason to refuse it."""
    fitted = runs[0].rates
    states_batch = any(rates.plan.run.params.batch_size for rates in (candidate, fitted))
    if states_batch and _common_batch_unit(candidate.plan.run, fitted.plan.run) is None:
        yield "its batch size cannot be compared with the runs', and is assumed to be the same"
    warmups = [max(run.rates.peak_step, 1) for run in runs]
    if not min(warmups) / 4 <= max(candidate.peak_step, 1) <= 4 * max(warmups):
        yield (
            f"its warm-up of {candidate.peak_step:,} steps is unlike those of the fitted runs, "
            "and the law models warm-ups poorly"
        )
    noise = max(run.noise() for run in runs)
    if noise > _MAX_NOISE:
        yield (
            f"the fitted points scatter by {noise:.1%} of the loss. "
            "Log more often, or evaluate on more data"
        )
    lowest, highest = _TYPICAL_LOSS_RANGE
    if not lowest <= runs[0].losses[-1] <= highest:
        yield (
            f"a loss of {runs[0].losses[-1]:.3g} is unlike a language model's in nats, for which "
            "the threshold for a tie was measured"
        )
    others = [name for name in candidate.plan if name != candidate.name]
    if others:
        yield f"the law sees only {candidate.name}, and not {', '.join(others)}"


def _ends_low(run: MeasuredRun) -> bool:
    return bool(run.rates.values[-1] <= _MAX_FINAL_RATE * run.rates.peak * (1 + 1e-9))


def _has_decayed(run: MeasuredRun) -> bool:
    return _ends_low(run) and _min_logged_rate(run) <= _MAX_LOWEST_LOGGED_RATE


def _has_plateau(run: MeasuredRun) -> bool:
    at_peak = run.steps[run.rates.values[run.steps] >= _PLATEAU_LEVEL * run.rates.peak]
    return len(at_peak) > 0 and bool(at_peak[-1] - at_peak[0] >= _MIN_PLATEAU * run.rates.length)


def _min_logged_rate(run: MeasuredRun) -> float:
    """Returns the lowest rate at a fitted point, as a fraction of the peak."""
    return float(run.rates.values[run.steps].min()) / run.rates.peak


def _mismatches(one: Rates, other: Rates) -> Iterator[str]:
    """Yields each mismatch, worded to fit between `has` and `of the other run`."""
    if not math.isclose(one.peak, other.peak, rel_tol=_PEAK_RTOL):
        yield f"a peak of {one.peak:.4g} instead of the {other.peak:.4g}"
    unit = _common_batch_unit(one.plan.run, other.plan.run)
    if unit is not None:
        changes = {0, *one.plan.run.batch_changes(), *other.plan.run.batch_changes()}
        for step in sorted(step for step in changes if step < max(one.length, other.length)):
            # Beyond a run's end, its last size is all that is known.
            size, other_size = (
                rates.plan.run.batch_size_at(min(step, rates.length - 1), unit)
                for rates in (one, other)
            )
            if size != other_size:
                yield f"a batch of {size:,} {unit} at step {step:,} instead of the {other_size:,}"
                break
    sections = [rates.plan.params.optimizer for rates in (one, other)]
    if None not in sections:
        own, theirs = _optimizer_settings(one), _optimizer_settings(other)
        differing = [key for key in own | theirs if own.get(key) != theirs.get(key)]
        if differing:
            yield f"other optimizer settings ({', '.join(differing)}) than those"


def _optimizer_settings(rates: Rates) -> dict[str, object]:
    """Returns the optimizer's settings with defaults filled in, so that two can be compared."""
    optimizer = rates.plan.require_optimizer()
    fixed = {
        key: value for key, value in optimizer.values.items() if key not in optimizer.schedules
    }
    groups = plain.to_plain(rates.plan.params.optimizer.groups)
    clip_norm = optimizer.clip_norm or None
    return {"name": optimizer.name, **fixed, "clip_norm": clip_norm, "groups": groups}


def _common_batch_unit(one: Run, other: Run) -> str | None:
    """Returns a unit for both runs' batch sizes. Tokens come first: they count sequence length."""
    for unit in ("tokens", "examples"):
        try:
            one.batch_size_at(0, unit)
            other.batch_size_at(0, unit)
        except ConfigError:
            continue
        return unit
    return None
