"""How often a forecast is wrong: python -m benchmarks.forecast_trust FOLDER.

It fits each published run by itself, and predicts the last logged loss of every other run of that
model. These figures have no bars: they are the reasons for the refusals and for the size of a tie.
"""

import argparse
import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from benchmarks.forecasting import load_runs
from lingsched import forecast

_LARGE_ERROR = 0.03
_GAPS = [(0, 0.01), (0.01, 0.02), (0.02, np.inf)]
_REFUSALS = ["no fitted run has decayed", "cannot separate", "a peak of"]


class _Prediction(NamedTuple):
    fitted: Path
    steps: int
    verdict: str
    loss: float
    measured: float


def _verdict(outcome: forecast.Outcome) -> str:
    if not outcome.overruled:
        return "answered, with a warning" if outcome.warnings else "answered"
    for refusal in _REFUSALS:
        if refusal in outcome.overruled[0]:
            return f"refused: {refusal}"
    return "refused: other"


def _predictions(folder: Path) -> Iterator[_Prediction]:
    models = [load_runs(size, folder / "mpl" / "plans") for size in folder.glob("mpl/*M")]
    runs_by_model = [list(runs.values()) for runs in models]
    peaks = sorted(folder.glob("schaipp/peak_*"))
    runs_by_model.append([run for peak in peaks for run in load_runs(peak, peak).values()])
    for runs in runs_by_model:
        last_rows = {log: np.loadtxt(log, delimiter=",", skiprows=1)[-1] for _, log in runs}
        for fitted in runs:
            law = forecast.fit([fitted], force=True)
            for plan, log in runs:
                if log != fitted[1]:
                    [outcome] = law.compare({"": plan}, force=True)
                    loss = float(law.loss(plan, last_rows[log][0], force=True))
                    verdict = _verdict(outcome)
                    yield _Prediction(fitted[1], outcome.steps, verdict, loss, last_rows[log][-1])


def _error_table(predictions: list[_Prediction]) -> str:
    errors = defaultdict(list)
    for each in predictions:
        errors[each.verdict].append(abs(each.loss - each.measured))
    rows = [
        (verdict, len(found), np.mean(found), max(found), np.mean(np.array(found) > _LARGE_ERROR))
        for verdict, found in sorted(errors.items())
    ]
    headers = ["Forecast", "Count", "Mean error", "Worst", f"Fraction over {_LARGE_ERROR}"]
    return tabulate(rows, headers, tablefmt="github", floatfmt=".3f")


def _order_table(predictions: list[_Prediction]) -> str:
    groups = defaultdict(list)
    for each in predictions:
        if each.verdict == "answered":
            groups[each.fitted, each.steps].append(each)
    pairs = [pair for same in groups.values() for pair in itertools.combinations(same, 2)]
    predicted = np.array([one.loss - other.loss for one, other in pairs])
    is_wrong = predicted * np.array([one.measured - other.measured for one, other in pairs]) < 0
    rows = []
    for low, high in _GAPS:
        is_in = (low <= np.abs(predicted)) & (np.abs(predicted) < high)
        rows.append((f"{low} to {high}", is_in.sum(), is_wrong[is_in].mean()))
    return tabulate(rows, ["Gap", "Pairs", "Fraction in the wrong order"], "github", floatfmt=".2f")


def main() -> None:
    """Prints both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore")  # The outcomes hold the same warnings.
    predictions = list(_predictions(parser.parse_args().folder))
    print(_error_table(predictions), _order_table(predictions), sep="\n\n")


if __name__ == "__main__":
    main()
