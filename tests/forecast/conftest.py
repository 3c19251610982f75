import pytest

from lingsched import forecast
from tests.forecast import made_up


@pytest.fixture(autouse=True, scope="package")
def scipy():
    pytest.importorskip("scipy")


@pytest.fixture(scope="package")
def law(scipy, tmp_path_factory):
    """Fitted to one trapezoid of 24,000 steps, at batch 64."""
    plan = made_up.plan(made_up.trapezoid(), batch_size=64, optimizer={"name": "adamw"})
    return forecast.fit([made_up.run(plan, tmp_path_factory.mktemp("law"))])
