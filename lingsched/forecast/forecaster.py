"""`fit`, and the `Forecaster` that it returns."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lingsched._io import files
from lingsched.errors import ConfigError, InvalidValueError, error_path, error_source, import_extra
from lingsched.forecast import laws, rates, validity
from lingsched.forecast.rates import Rates
from lingsched.forecast.runs import Columns, MeasuredRun, read_runs
from lingsched.forecast.sums import History
from lingsched.plan import Plan, as_plan
from lingsched.plan.sampling import StepArray, Values

TIE = 0.01
"""A predicted gap below this often had the wrong sign in published runs, and a larger one not."""

_BATCH_SIZE = 20_000
"""Each step has dozens of terms, so this bounds the memory for a long list of steps."""


@dataclass(frozen=True)
class Outcome:
    """The forecast for one of the plans given to `Forecaster.compare`.

    Attributes:
        name: The plan's label.
        steps: Its number of updates.
        loss: The predicted loss after the last update.
        rank: 1 more than the number of plans whose loss is lower by 0.01 or more.
        ties: The labels of the plans that are within 0.01 of it, which is too close to call.
        gap: How much higher `loss` is than the lowest.
        warnings: Reasons for caution, such as that the logged losses are noisy.
        overruled: The refusals that `force` overrode. If there are any, do not trust the loss.
    """

    name: str
    steps: int
    loss: float
    rank: int
    ties: list[str]
    gap: float
    warnings: list[str]
    overruled: list[str]


class Forecaster:
    """The multi-power law, fitted to some runs. `fit` returns one.

    Args:
        runs: The runs, read and audited.
        schedule: As for `fit`.
        force: As for `fit`.

    Attributes:
        runs: The runs, with the points that were fitted.
        overruled: The refusals to fit these runs that `force` overrode.
        schedule: As given.
    """

    def __init__(self, runs: list[MeasuredRun], schedule: str | None, *, force: bool) -> None:
        self.runs = runs
        self.schedule = schedule
        self._peak = runs[0].rates.peak
        histories = [self._history(run.rates, run.steps) for run in runs]
        losses = np.concatenate([run.losses for run in runs])
        problems = validity.check_runs(runs, laws.separation(histories))
        self.overruled = _enforce(problems, force=force)
        self._law = laws.fit_law(histories, losses)
        for run, history in zip(runs, histories, strict=True):
            problems = validity.check_fit(run, self._law.loss(history))
            self.overruled += _enforce(problems, force=force)

    @property
    def numbers(self) -> dict[str, float]:
        """`L0`, `A`, `a`, `B`, `C`, `b` and `g` of the law, for rates in units of the peak."""
        law = self._law
        values = law.floor, law.height * law.unit**law.exponent, law.exponent, law.depth, *law.shape
        return dict(zip(("L0", "A", "a", "B", "C", "b", "g"), values, strict=True))

    def loss(self, plan: Plan | Plan.Params, steps: ArrayLike, *, force: bool = False) -> Values:
        """Predicts a plan's loss at some of its steps.

        Warns if some of the steps are so early that the law does not hold there.

        Args:
            plan: A plan for the same model and data as the fitted runs, or its Params.
            steps: Whole steps, up to the run's length.
            force: Whether to answer with a warning instead of refusing.

        Returns:
            A float64 array in the shape of `steps`.

        Raises:
            ConfigError: The plan has another peak, batch size or optimizer than the runs, warms up
                again, has a `DevBased`, or is more than 4 times as long as the longest of them.
        """
        plan = as_plan(plan)
        step_array = _validate_steps(steps, plan.total_steps)
        if step_array.size == 0:
            return np.empty(step_array.shape)
        last = max(int(step_array.max()), 1)
        candidate = self._candidate(plan, plan.total_steps or last)
        overruled = _enforce(validity.check_candidate(candidate, self.runs), force=force)
        for problem in [*self.overruled, *overruled]:
            warnings.warn(f"the forecast is forced, and not to be trusted: {problem}", stacklevel=2)
        for problem in validity.list_warnings(candidate, self.runs):
            warnings.warn(f"the forecast for this plan may be unreliable: {problem}", stacklevel=2)
        valid_from = max(candidate.peak_step, min(int(run.steps[0]) for run in self.runs) // 2)
        if step_array.min() < valid_from:
            warnings.warn(f"the law does not hold before step {valid_from:,}", stacklevel=2)
        batches = np.array_split(step_array.ravel(), max(1, step_array.size // _BATCH_SIZE))
        losses = [self._law.loss(self._history(candidate, batch)) for batch in batches]
        return np.concatenate(losses).reshape(step_array.shape)

    def compare(
        self, plans: Mapping[str, Plan | Plan.Params], *, force: bool = False
    ) -> list[Outcome]:
        """Predicts each plan's final loss and ranks the plans, as `lingsched forecast` does.

        Args:
            plans: Plans or their Params, by their labels. Each needs a `run.length`.
            force: Whether to answer where `loss` would refuse. The outcome says so.

        Returns:
            An outcome for each plan, best first. Warnings are stored in it, and not issued.

        Raises:
            ConfigError: As for `loss`. The message names the plan.
        """
        if not isinstance(plans, Mapping):
            raise ConfigError("must be a dict of plans by their labels: {'a': plan, ...}", "plans")
        outcomes = []
        for name, plan in plans.items():
            with error_source(name):
                plan = as_plan(plan)
                if plan.total_steps is None:
                    raise ConfigError(
                        "must be set to predict the final loss. Try --set run.length=...",
                        "run.length",
                    )
                candidate = self._candidate(plan, plan.total_steps)
                overruled = _enforce(validity.check_candidate(candidate, self.runs), force=force)
            outcomes.append(self._outcome(name, candidate, overruled))
        return _rank(outcomes)

    def fitted(self, run: MeasuredRun) -> Values:
        """Returns the law's values at the points of `run`, which is one of `runs`."""
        return self._law.loss(self._history(run.rates, run.steps))

    def _candidate(self, plan: Plan, length: int) -> Rates:
        return rates.evaluate(plan, rates.schedule_name(plan, self.schedule), length)

    def _history(self, run_rates: Rates, steps: StepArray) -> History:
        return History(run_rates.values[: steps.max(initial=0) + 1] / self._peak, steps)

    def _outcome(self, name: str, candidate: Rates, overruled: list[str]) -> Outcome:
        loss = float(self._law.loss(self._history(candidate, np.array([candidate.length])))[0])
        return Outcome(
            name=name,
            steps=candidate.length,
            loss=loss,
            rank=1,
            ties=[],
            gap=0,
            warnings=list(validity.list_warnings(candidate, self.runs)),
            overruled=[*self.overruled, *overruled],
        )


def fit(
    runs: Iterable[tuple[Plan | Plan.Params, files.PathLike]],
    *,
    loss_column: str | None = None,
    step_column: str | None = None,
    rate_column: str | None = None,
    schedule: str | None = None,
    force: bool = False,
) -> Forecaster:
    """Fits the multi-power law to runs of one model, so that it can predict other schedules.

    One run is enough if it holds its peak and then decays. The law is a power law in the progress
    that the rates have made, less a gain for each drop of the rate. It is fitted to the validation
    loss if every run has one, and else to the mean training loss. The warm-up and the first eighth
    of each run are left out. A log that has rates is audited first.

    >>> import lingsched  # doctest: +SKIP
    >>> law = fit([(lingsched.load("short.yaml"), "short.csv")])  # doctest: +SKIP
    >>> law.loss(lingsched.load("long.yaml"), [4000, 8000])  # doctest: +SKIP

    Args:
        runs: For each run, its plan or that plan's Params, and the path of its log, which may be
            of any kind that `read_log` reads.
        loss_column: The logs' name for the loss, if it is not a usual one.
        step_column: Their name for the step.
        rate_column: Their name for the rate.
        schedule: The plans' name for the rate, if it is not the optimizer's.
        force: Whether to fit instead of refusing. Every forecast is then marked as forced.

    Returns:
        The fitted law. Its `loss` predicts one plan, and `compare` ranks several.

    Raises:
        ConfigError: A log has no loss, a NaN, a loss that diverges, or too few points. Or, unless
            `force` is set: a run did not follow its plan; the runs differ in their peak, batch size
            or optimizer; none has decayed; or they cannot separate the law's terms.
        ImportError: SciPy is not installed.
    """
    import_extra("scipy.optimize", "forecast")  # Fail before reading the logs, which is slow.
    pairs = list(runs)
    if not pairs or not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in pairs):
        raise ConfigError("must be a list of one or more pairs: [(plan, log_path), ...]", "runs")
    columns = Columns(schedule, step_column, rate_column, loss_column)
    measured = read_runs([(as_plan(plan), path) for plan, path in pairs], columns)
    return Forecaster(measured, schedule, force=force)


def _enforce(problems: Iterable[str], *, force: bool) -> list[str]:
    """Raises if there are problems or, with `force`, returns them."""
    found = list(problems)
    if found and not force:
        raise ConfigError(
            f"{'. Also, '.join(found)}. For a guess anyway, use --force, or in Python force=True"
        )
    return found


def _validate_steps(steps: ArrayLike, length: int | None) -> StepArray:
    step_array = np.asarray(steps)
    max_step = np.inf if length is None else length
    is_numeric = step_array.dtype.kind in "iuf"
    if not (
        is_numeric and ((step_array >= 0) & (step_array <= max_step) & (step_array % 1 == 0)).all()
    ):
        up_to = "on" if length is None else f"to the run's length, {length:,}"
        with error_path("steps"):
            raise InvalidValueError(f"whole numbers from 0 {up_to}", steps)
    return step_array.astype(np.int64)


def _rank(outcomes: list[Outcome]) -> list[Outcome]:
    ranked = []
    in_order = sorted(outcomes, key=lambda outcome: outcome.loss)
    for outcome in in_order:
        gaps = {other.name: outcome.loss - other.loss for other in in_order if other is not outcome}
        ranked.append(
            replace(
                outcome,
                rank=1 + sum(gap >= TIE for gap in gaps.values()),
                ties=[name for name, gap in gaps.items() if abs(gap) < TIE],
                gap=outcome.loss - in_order[0].loss,
            )
        )
    return ranked
