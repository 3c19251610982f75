"""`lingsched show`."""

import json

import pytest

from tests.cli.plans import TRIANGLE
from tests.support import CONFIGS


def test_show_gives_the_landmarks(cli, write):
    _, out, _ = cli("show", write(TRIANGLE), "--format", "json")
    found = json.loads(out)["schedules"]["lr"]
    assert found["first"] == 0
    assert found["peak"] == 1
    assert found["peak_step"] == 20
    assert found["last"] == pytest.approx(1 / 80)  # One step before the end of a decay of 80.
    assert found["mean"] == pytest.approx(0.5)
    phases = [
        (phase["start"], phase["stop"], phase["trend"], phase["field"]) for phase in found["phases"]
    ]
    assert phases == [(0, 20, "rises", "peak"), (20, 100, "falls", "end")]


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_show_in_80_columns(cli, path):
    code, out, _ = cli("show", path)
    assert code == 0
    assert max(len(line) for line in out.splitlines()) <= 80
    assert "\x1b" not in out
