"""What mypy knows in a user's own script."""

import pytest

from tests.support import ROOT

# mypy must report the lines that are marked, and no others.
SCRIPT = """
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import lingsched
from lingsched import Plan, Run, analysis, schedule

p = schedule.Transformer.Params().Set(model_dim=8)
p.warmup_steps = 10
p.warmup_steps = "2%"
p.model_dim = "wide"  # wrong
p.warmup = 10  # wrong

s = p.Instantiate(run=Run(length="2 epochs", batch_size=32, examples_per_epoch=1000))
assert_type(s(1), float)
assert_type(s(1.5), float)
assert_type(s(np.int64(1)), float)
assert_type(s([1, 2]), NDArray[np.float64])
assert_type(s(range(5)), NDArray[np.float64])
assert_type(s(np.zeros(5, np.int64)), NDArray[np.float64])
s.Value()
s.value(1)
s("ten")  # wrong
s(None)  # wrong
s.Value("ten")  # wrong
s.value("ten")  # wrong
s(1).upper()  # wrong

built = schedule.WarmupCosineDecay(peak=3e-4, warmup="2%", run=Run(length=1000))
assert_type(built, schedule.WarmupCosineDecay)
assert_type(2 * built * built + 0.5, schedule.BaseSchedule)
assert_type(built.value_at(1), Any)
assert_type(schedule.Cosine.Params(total_steps=5) * built + 1, schedule.BaseSchedule.Params)
assert_type(built * p, schedule.BaseSchedule.Params)
schedule.CombinedMaximum(schedules=[built, 1e-5])
analysis.lint(built)
analysis.diff(built, built)
analysis.plot(built)
built * "2"  # wrong
schedule.Constant(run=5)  # wrong


class Tensor:
    shape = (1,)
    dtype = "int32"


s(Tensor()).numpy()

Run(batch_size=[{"size": 512, "until": "1M examples"}, {"size": 2048}])
Run(lenght=5)  # wrong
Run(length=[5])  # wrong

plan = lingsched.load("plan.yaml").Instantiate()
assert_type(plan, Plan)
assert_type(plan["learning_rate"](1), float)
assert_type(plan.total_steps, int | None)
"""


def test_mypy_reports_the_mistakes_and_nothing_else(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    script = tmp_path / "use.py"
    script.write_text(SCRIPT)
    report, _, _ = api.run([str(script), "--cache-dir", str(tmp_path)])
    reported = {int(line.split(":")[1]) for line in report.splitlines() if "error:" in line}
    numbered = enumerate(SCRIPT.splitlines(), start=1)
    assert reported == {number for number, line in numbered if line.endswith("# wrong")}, report
