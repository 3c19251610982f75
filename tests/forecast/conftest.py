import pytest

from lingsched import forecast
from tests.forecast import synthetic


@pytest.fixture(autouse=True, scope="package")
def scipy():
    pytest.importorskip("scipy")


@pytest.fixture(scope="package")
def law(scipy, tmp_path_factory):
    """Fitted to one trapezoid of 24,000 steps, at batch 64."""
    plan = synthetic.plan(synthetic.trapezoid(), batch_size=64, optimizer={"name": "adamw"})
    return forecast.fit([synthetic.run(plan, tmp_path_factory.mktemp("law"))])
