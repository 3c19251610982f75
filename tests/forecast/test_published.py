"""The accuracy on published runs, if those are available."""

import pytest

from benchmarks import forecasting
from lingsched import forecast, load
from tests.forecast import synthetic
from tests.support import public


@pytest.mark.slow
def test_the_errors_on_runs_that_were_not_fitted():
    folder = public("loss_curves")
    rows = [*forecasting.papers_runs(folder), *forecasting.second_source(folder)]
    assert len(rows) == 7
    assert [row for row in rows if not row.holds] == []


def test_one_low_update_at_the_very_end_changes_little():
    folder = public("loss_curves") / "schaipp" / "peak_0.001"
    names = ["cosine10_25000", "linear20_25000"]
    law = forecast.fit((load(folder / f"{name}.yaml"), folder / f"{name}.csv") for name in names)
    hold = [{"start": 0, "to": 1e-3, "length": 300}, {"until": 24_999}]
    plans = {
        str(last): synthetic.plan({"cls": "Phases", "phases": [*hold, {"start": last}]}, 25_000)
        for last in (1e-3, 1e-6)
    }
    assert law.compare(plans)[1].gap < 0.01
