"""The `params.txt` that Lingvo writes for a whole experiment."""

import gzip
import json

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError
from tests.support import public

# Its cluster has 3 * 4 / 2 = 6 splits. The note holds a line that only looks like a field.
DUMP = """\
cluster.mode : 'sync'
cluster.worker.devices_per_split : 2
cluster.worker.gpus_per_replica : 4
cluster.worker.replicas : 3
input.matrix : [[1, 2],
 [3, 4]]
input.note : 'it spans lines
task.train.learning_rate : 99
and holds a \\' quote'
input.odd : <object at 0x1>
  with a second line
task.dropout.boundaries : [5]
task.dropout.cls : type/lingvo.core.schedule/PiecewiseConstantSchedule
task.dropout.values : [0.5, 0.25]
task.train.learner : NoneType
task.train.learning_rate : 0.5
task.train.lr_schedule.cls : type/lingvo.core.schedule/LinearRampupExponentialDecayScaledByNumSplitSchedule
task.train.lr_schedule.num_splits : 0
task.train.lr_schedule.params_init.method : 'xavier'
task.train.lr_schedule.warmup : 10
train.max_steps : 5000
"""  # noqa: E501


def zipped_utf_16(text):
    return gzip.compress(text.encode("utf-16"))


@pytest.mark.parametrize("encode", [str.encode, zipped_utf_16])
def test_a_dump_gives_its_schedules_rate_splits_and_length(write, encode):
    plan = lingsched.load(write(encode(DUMP), "params.txt")).Instantiate()
    assert list(plan) == ["learning_rate", "task.dropout", "task.train.lr_schedule"]
    # The rate of 0.5, times a line from 1 to the 6 splits over 10 * 6 steps.
    assert plan["learning_rate"]([0, 30, 60]).tolist() == [0.5, 1.75, 3]
    assert plan["task.dropout"](5) == 0.25
    assert plan.total_steps == 5000


def test_a_list_that_the_dump_lacks_is_empty(write):
    text = DUMP.replace("task.dropout.boundaries : [5]\n", "").replace("[0.5, 0.25]", "[0.5]")
    assert lingsched.load(write(text)).Instantiate()["task.dropout"](9) == 0.5


def test_a_learner_replaces_the_tasks_own_rate(write):
    learner = (
        "task.train.learner[0].learning_rate : 2.0\n"
        "task.train.learner[0].lr_schedule.cls : type/lingvo.core.schedule/Constant\n"
    )
    text = DUMP.replace("task.train.learner : NoneType\n", learner)
    assert lingsched.load(write(text)).Instantiate()["learning_rate"](0) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("warmup : 10", "wormup : 10", r":20: task.train.lr_schedule.wormup"),
        ("warmup : 10", "warmup 10", r":20: .*<key>:<value>"),
        ("warmup : 10", "warmup : -1", r":20: .*warmup must be at least 0"),
        ("core.schedule/LinearRampup", "tasks.mine/My", r":17: task.train.lr_schedule.cls must be"),
        ("'sync'", "'async'", r":18: .*num_splits must be set"),
        ("learning_rate : 0.5", "learning_rate : fast", r":16: task.train.learning_rate must be"),
    ],
)
def test_an_error_under_a_schedule_has_its_line(write, old, new, message):
    with pytest.raises(ConfigError, match="params.txt" + message):
        lingsched.load(write(DUMP.replace(old, new), "params.txt")).Instantiate()


def test_an_override_supplies_the_splits_of_an_async_cluster(write):
    overrides = ["schedules.task.train.lr_schedule.num_splits=2"]
    plan = lingsched.load(write(DUMP.replace("'sync'", "'async'")), overrides).Instantiate()
    assert plan["learning_rate"](100) == 1  # The rate of 0.5, times the 2 splits.


@pytest.mark.parametrize("index", range(5))
def test_real_experiments_check_and_give_their_recorded_rates(index, cli, tf, jax):
    case = json.loads(public("lingvo_dumps/expected.json").read_text())["cases"][index]
    path = public(f"lingvo_dumps/{case['file']}")
    code, out, _ = cli("check", path)
    assert code == 0, out
    steps = ",".join(map(str, case["steps"]))
    expected = case["learning_rate"] * np.array(case["multipliers"])
    for backend in ("tf", "jax"):
        _, out, _ = cli("values", path, "--steps", steps, "--backend", backend, "--format", "json")
        np.testing.assert_allclose(json.loads(out)["learning_rate"], expected, rtol=2e-5)


def test_a_template_is_skipped_and_an_endless_run_has_no_length(write):
    template = "task.sampling.cls : type/lingvo.core.schedule/InverseSigmoid\n"
    endless = DUMP.replace("5000", "inf")
    with pytest.warns(UserWarning, match="task.sampling is skipped: k must be set"):
        plan = lingsched.load(write(template + endless)).Instantiate()
    assert len(plan) == 3
    assert plan.total_steps is None


def test_a_truncated_dump_is_refused_until_the_lost_fields_are_set(write):
    path = write(DUMP[: DUMP.index("task.train.lr_schedule.warmup")])
    with pytest.raises(ConfigError, match="without warmup, warmup_init, so it may be truncated"):
        lingsched.load(path)
    prefix = "schedules.task.train.lr_schedule"
    repaired = lingsched.load(path, [f"{prefix}.warmup=10", f"{prefix}.warmup_init=0.1"])
    assert repaired.schedules["learning_rate"].schedule.warmup == 10


def test_a_dump_that_is_truncated_inside_a_part_is_refused(write):
    dump = """\
lr_schedule.cls : type/lingvo.core.schedule/CombinedMinimumSchedule
lr_schedule.schedules[0].cls : type/lingvo.core.schedule/CosineSchedule
lr_schedule.schedules[0].name : 'LRSched'
"""
    with pytest.raises(ConfigError, match=r"inside lr_schedule.schedules\[0\], .*total_steps"):
        lingsched.load(write(dump))


def test_a_dump_may_end_in_a_schedule_that_lacks_earlier_fields(write):
    whole = DUMP.replace("train.max_steps : 5000", "task.train.lr_schedule.warmup_init : 0.1")
    assert lingsched.load(write(whole)).schedules["learning_rate"].schedule.warmup_init == 0.1


def test_a_malformed_learning_rate_line_is_refused(write):
    with pytest.raises(ConfigError, match="learning_rate is not in"):
        lingsched.load(write(DUMP.replace("learning_rate : 0.5", "learning_rate = 0.5")))
