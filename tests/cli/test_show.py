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


MANY_RESTARTS = """
run: {length: 20000000}
schedules:
  lr:
    cls: Product
    schedules:
      - {cls: CosineRestarts, peak: 1, period: 1000}
      - {cls: LinearSchedule, start: [0, 0], limit: [20000000, 1]}
"""


def test_very_many_restarts_are_drawn_as_a_filled_ramp(cli, write):
    _, out, _ = cli("show", write(MANY_RESTARTS))
    rows = [line.partition("|")[2] for line in out.splitlines() if "|" in line]
    assert len(rows) == 10
    for height, row in enumerate(reversed(rows)):
        assert " " not in row.strip()
        assert len(row.strip()) == pytest.approx(66 * (1 - height / 10), abs=2)
    assert "peak   0.99995" in out


def test_results_from_a_sample_say_so(cli, write):
    path = write(MANY_RESTARTS)
    assert "a sample of the steps" in cli("show", path)[1]
    assert "a sample of the steps" in cli("diff", path, path)[1]
    assert "sample" not in cli("diff", path, path, "--until", "1000")[1]
    assert json.loads(cli("show", path, "--format", "json")[1])["schedules"]["lr"]["sampled"]
    assert json.loads(cli("diff", path, path, "--format", "json")[1])["curves"]["lr"]["sampled"]
