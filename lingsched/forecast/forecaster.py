"""`fit`, and what can be asked of its result."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lingsched._io import files
from lingsched.errors import ConfigError, InvalidValueError, import_extra, reading, under
from lingsched.forecast import fitting, ground, laws, rates
from lingsched.forecast import runs as measuring
from lingsched.forecast.laws import FittedLaw
from lingsched.forecast.rates import Rates
from lingsched.forecast.runs import MeasuredRun
from lingsched.forecast.sums import History
from lingsched.plan import Plan, as_plan
from lingsched.plan.sampling import StepArray, Values

TIE = 0.01
"""A predicted gap below this has had the wrong sign in up to a third of the published pairs."""

_LAWS_AGREE_WITHIN = 0.02
_STEPS_AT_ONCE = 20_000
"""Each step has dozens of terms, so this bounds the memory that a long list of steps takes."""


@dataclass(frozen=True)
class Outcome:
    """What to expect of one plan, among those that `Forecaster.compare` was given.

    Attributes:
        name: The plan's label.
        steps: Its number of updates.
        loss: The loss after the last of them.
        rank: 1 more than the number of plans whose loss is lower by 0.01 or more.
        ties: The labels of the plans that are within 0.01 of it, which is too close to call.
        gap: How much higher `loss` is than the lowest.
        other_laws: The same loss by the momentum law and the convex law. They are no error bar.
        warnings: Reasons for doubt, such as that the laws disagree.
        overruled: The refusals that `force` has set aside. With any, do not trust the loss.
    """

    name: str
    steps: int
    loss: float
    rank: int
    ties: list[str]
    gap: float
    other_laws: dict[str, float]
    warnings: list[str]
    overruled: list[str]


class Forecaster:
    """The multi-power law as it fits some runs. `fit` makes one.

    Args:
        runs: The runs, read and audited.
        schedule: As for `fit`.
        force: As for `fit`.

    Attributes:
        runs: The runs, with the points that were fitted.
        overruled: The refusals to fit them that `force` has set aside.
        schedule: As given.
    """

    def __init__(self, runs: list[MeasuredRun], schedule: str | None, *, force: bool) -> None:
        self.runs = runs
        self.schedule = schedule
        self._peak = runs[0].rates.peak
        histories = [self._history(run.rates, run.steps) for run in runs]
        losses = np.concatenate([run.losses for run in runs])
        self.overruled = _settle(ground.of_runs(runs, fitting.separation(histories)), force=force)
        self._law = fitting.fit_law(laws.MULTI_POWER, histories, losses)
        for run, history in zip(runs, histories, strict=True):
            self.overruled += _settle(ground.of_fit(run, self._law.loss(history)), force=force)
        self._other_laws = [
            fitting.fit_law(law, histories, losses) for law in (laws.MOMENTUM, laws.CONVEX)
        ]

    @property
    def numbers(self) -> dict[str, float]:
        """`L0`, `A`, `a`, `B`, `C`, `b` and `g` of the law, for rates as they are in a plan."""
        law = self._law
        c, b, g = law.shape
        return {
            "L0": law.floor,
            "A": law.height * (law.unit * self._peak) ** law.exponent,
            "a": law.exponent,
            "B": law.depth / self._peak,
            "C": c * self._peak ** (g - 1),
            "b": b,
            "g": g,
        }

    def loss(self, plan: Plan | Plan.Params, steps: ArrayLike, *, force: bool = False) -> Values:
        """The loss to expect of a plan at some of its steps.

        It warns if the other two laws disagree at the last of the steps, or if some are so early
        that the law does not hold there.

        Args:
            plan: A plan for the same model and data as the fitted runs, or its Params.
            steps: Whole steps, up to the run's length.
            force: Whether to answer, with a warning, where it would refuse.

        Returns:
            A float64 array in the shape of `steps`.

        Raises:
            ConfigError: The plan has another peak, batch size or optimizer than the runs, warms up
                again, has a `DevBased`, or is more than 4 times as long as the longest of them.
        """
        plan = as_plan(plan)
        asked = _whole_steps(steps, plan.total_steps)
        if asked.size == 0:
            return np.empty(asked.shape)
        last = max(int(asked.max()), 1)
        candidate = self._candidate(plan, plan.total_steps or last)
        overruled = _settle(ground.of_candidate(candidate, self.runs), force=force)
        for doubt in [*self.overruled, *overruled]:
            warnings.warn(f"the forecast is forced, and not to be trusted: {doubt}", stacklevel=2)
        for doubt in self._outcome("", candidate, last, overruled).warnings:
            warnings.warn(f"the forecast for this plan is in doubt: {doubt}", stacklevel=2)
        holds_from = max(candidate.peak_step, min(int(run.steps[0]) for run in self.runs) // 2)
        if asked.min() < holds_from:
            warnings.warn(f"the law does not hold before step {holds_from:,}", stacklevel=2)
        batches = np.array_split(asked.ravel(), max(1, asked.size // _STEPS_AT_ONCE))
        losses = [self._law.loss(self._history(candidate, batch)) for batch in batches]
        return np.concatenate(losses).reshape(asked.shape)

    def compare(
        self, plans: Mapping[str, Plan | Plan.Params], *, force: bool = False
    ) -> list[Outcome]:
        """The final loss to expect of each plan, best first, as `lingsched forecast` prints it.

        Args:
            plans: Plans or their Params, by their labels. Each needs a `run.length`.
            force: Whether to answer where `loss` would refuse. The outcome says so.

        Returns:
            An outcome for each plan. Its doubts are in it, and are not warned of.

        Raises:
            ConfigError: As for `loss`. The message names the plan.
        """
        if not isinstance(plans, Mapping):
            raise ConfigError("must be a dict of plans by their labels: {'a': plan, ...}", "plans")
        outcomes = []
        for name, plan in plans.items():
            with reading(name):
                candidate = self._whole_run(as_plan(plan))
                overruled = _settle(ground.of_candidate(candidate, self.runs), force=force)
            outcomes.append(self._outcome(name, candidate, candidate.length, overruled))
        return _ranked(outcomes)

    def fitted(self, run: MeasuredRun) -> Values:
        """What the law gives at the points of `run`, which is one of `runs`."""
        return self._law.loss(self._history(run.rates, run.steps))

    def _whole_run(self, plan: Plan) -> Rates:
        if plan.total_steps is None:
            problem = "must be set, to say where the final loss is. Try --set run.length=..."
            raise ConfigError(problem, "run.length")
        return self._candidate(plan, plan.total_steps)

    def _candidate(self, plan: Plan, length: int) -> Rates:
        return rates.of_plan(plan, rates.schedule_name(plan, self.schedule), length)

    def _history(self, of: Rates, steps: StepArray) -> History:
        return History(of.values[: steps.max(initial=0) + 1] / self._peak, steps)

    def _outcome(self, name: str, candidate: Rates, step: int, overruled: list[str]) -> Outcome:
        history = self._history(candidate, np.array([step]))

        def by(law: FittedLaw) -> float:
            return float(law.loss(history)[0])

        loss = by(self._law)
        others = {other.law.name: by(other) for other in self._other_laws}
        doubts = list(ground.assumptions(candidate, self.runs))
        if max(loss, *others.values()) - min(loss, *others.values()) > _LAWS_AGREE_WITHIN:
            theirs = " and ".join(f"the {law} law {value:.3f}" for law, value in others.items())
            doubts.append(
                f"the laws disagree at step {step:,}: this one gives {loss:.3f}, {theirs}"
            )
        return Outcome(
            name=name,
            steps=candidate.length,
            loss=loss,
            rank=1,
            ties=[],
            gap=0,
            other_laws=others,
            warnings=doubts,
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
    r"""Fits the multi-power law to runs of one model, so that it can predict other schedules.

    One run is enough if it holds its peak and then decays. The law is::

        L(t) = L0 + A * S(t)^-a - B * sum_k d[k] * (1 - (1 + C * lr[k]^-g * (S(t) - S(k-1)))^-b)

    where `S(t)` is the sum of the rates up to update t, and `d[k] = lr[k-1] - lr[k]`. It is fitted
    to the validation loss if every run has one, and else to the mean training loss. The warm-up and
    the first eighth of each run are left out. A log that has rates is audited first.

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
        force: Whether to fit where it would refuse. Every forecast is then marked as forced.

    Returns:
        The fitted law. Ask it for a plan's `loss`, or to `compare` several.

    Raises:
        ConfigError: A log has no loss, a NaN, a loss that diverges, or too few points. Or, unless
            `force` is set: a run did not follow its plan; the runs differ in their peak, batch size
            or optimizer; none has decayed; or they cannot separate the law's terms.
        ImportError: SciPy is not installed.
    """
    import_extra("scipy.optimize", "forecast")  # Before the logs take their time to read.
    pairs = list(runs)
    if not pairs or not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in pairs):
        raise ConfigError("must be a list of one or more pairs: [(plan, log_path), ...]", "runs")
    wanted = measuring.Columns(schedule, step_column, rate_column, loss_column)
    measured = measuring.read([(as_plan(plan), path) for plan, path in pairs], wanted)
    return Forecaster(measured, schedule, force=force)


def _settle(doubts: Iterable[str], *, force: bool) -> list[str]:
    """Raises for the doubts or, with `force`, gives them back."""
    found = list(doubts)
    if found and not force:
        raise ConfigError(
            f"{'. Also, '.join(found)}. For a guess anyway, use --force, or in Python force=True"
        )
    return found


def _whole_steps(steps: ArrayLike, length: int | None) -> StepArray:
    asked = np.asarray(steps)
    highest = np.inf if length is None else length
    is_numeric = asked.dtype.kind in "iuf"
    if not (is_numeric and ((asked >= 0) & (asked <= highest) & (asked % 1 == 0)).all()):
        up_to = "on" if length is None else f"to the run's length, {length:,}"
        with under("steps"):
            raise InvalidValueError(f"whole numbers from 0 {up_to}", steps)
    return asked.astype(np.int64)


def _ranked(outcomes: list[Outcome]) -> list[Outcome]:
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
