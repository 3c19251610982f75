"""How well and how fast losses are forecast, on published runs that the repository does not hold.

The folder has `mpl/`, from thu-yao-01-luo/MultiPowerLaw, and `schaipp/`, from
fabian-sp/lr-scheduling. `docs/performance.md` describes its layout.
"""

import json
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lingsched
from benchmarks.timing import Row, interleaved, peak_bytes
from lingsched import Plan, forecast

_PAPER_RUNS = ("cosine_24000", "constant_24000", "wsdcon_9")
_PAPER_ERRORS = {"25M": 0.0038, "100M": 0.0044, "400M": 0.0048}
_SECOND_RUNS = ("cosine10_25000", "linear20_25000")
_FIRST_STEP = 2000
"""The paper's logs begin about here, so the second source is evaluated from here too."""

_Run = tuple[Plan, Path]


def load_runs(logs: Path, plans: Path) -> dict[str, _Run]:
    """Each log in the folder `logs`, with the plan of the same name in `plans`."""
    return {
        log.stem: (lingsched.load(plans / f"{log.stem}.yaml").Instantiate(), log)
        for log in sorted(logs.glob("*.csv"))
    }


def _held_out_error(
    law: forecast.Forecaster, runs: dict[str, _Run], fitted: tuple[str, ...]
) -> float:
    """Returns the mean absolute error, averaged over the runs that were not fitted."""
    errors = []
    for name, (plan, log) in runs.items():
        if name not in fitted:
            rows = np.loadtxt(log, delimiter=",", skiprows=1)
            rows = rows[rows[:, 0] >= _FIRST_STEP]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Forecasts with warnings count too.
                errors.append(np.abs(law.loss(plan, rows[:, 0]) - rows[:, -1]).mean())
    return float(np.mean(errors))


def _loss_row(work: str, ours: float, limit: float) -> Row:
    return Row(work, ours=ours, against="The limit", theirs=limit, bar=1, unit="loss")


def papers_runs(folder: Path) -> Iterator[Row]:
    """Fitted on the paper's three runs, against its other six."""
    for size, published in _PAPER_ERRORS.items():
        runs = load_runs(folder / "mpl" / size, folder / "mpl" / "plans")
        law = forecast.fit(runs[name] for name in _PAPER_RUNS)
        error = _held_out_error(law, runs, _PAPER_RUNS)
        yield Row(f"Forecast error, {size}", error, "The paper's", published, bar=1, unit="loss")


def second_source(folder: Path) -> Iterator[Row]:
    """Fitted on a cosine and a trapezoid, against all other runs of that peak."""
    finals = json.loads((folder / "schaipp" / "final_loss.json").read_text())
    for peak in sorted((folder / "schaipp").glob("peak_*")):
        runs = load_runs(peak, peak)
        law = forecast.fit(runs[name] for name in _SECOND_RUNS)
        error = _held_out_error(law, runs, _SECOND_RUNS)
        yield _loss_row(f"Forecast error, 124M, {peak.name}", error, 0.010)
        lost = []
        for length in {plan.total_steps for plan, _ in runs.values()}:
            plans = {name: plan for name, (plan, _) in runs.items() if plan.total_steps == length}
            measured = {name: finals[f"{peak.name}/{name}"] for name in plans}
            lost.append(measured[law.compare(plans)[0].name] - min(measured.values()))
        yield _loss_row(f"Loss lost by its pick, {peak.name}", float(np.mean(lost)), 0.002)


def speed(folder: Path) -> Iterator[Row]:
    """A fit, with the reading and auditing of its logs, and a forecast of a long run."""
    runs = load_runs(folder / "mpl" / "400M", folder / "mpl" / "plans")
    law = forecast.fit(runs[name] for name in _PAPER_RUNS)

    def predict(length: int) -> None:
        plan = runs["cosine_24000"][0].params.Copy()
        plan.run.length = length
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It is too long to be trusted, but not to be timed.
            law.loss(plan, np.linspace(length // 100, length, 100), force=True)

    fit, long_run, numpy = interleaved(
        lambda: forecast.fit(runs[name] for name in _PAPER_RUNS),
        lambda: predict(10**6),
        lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True),
        rounds=7,
    )
    against = "`import numpy`"
    yield Row("Fit three runs", ours=fit, against=against, theirs=numpy, bar=10)
    yield Row("Forecast 1e6 steps", ours=long_run, against=against, theirs=numpy, bar=10)
    yield Row(
        "Its memory",
        ours=peak_bytes(lambda: predict(10**6)),
        against="1e5 steps",
        theirs=peak_bytes(lambda: predict(10**5)),
        bar=10,
        unit="B",
    )


def on_published_runs(folder: Path) -> list[Row]:
    """All of the above."""
    return [*papers_runs(folder), *second_source(folder), *speed(folder)]
