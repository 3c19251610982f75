"""The accuracy on published runs, where those are at hand."""

from benchmarks import forecasting
from tests.support import public


def test_the_errors_on_runs_that_were_not_fitted():
    folder = public("loss_curves")
    rows = [*forecasting.papers_runs(folder), *forecasting.second_source(folder)]
    assert len(rows) == 7
    assert [row for row in rows if not row.holds] == []
