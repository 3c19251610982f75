"""Params survive every way of copying them, and a schedule can serve many threads."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import lingsched
from lingsched import py_utils, schedule
from tests import oracle
from tests.cases import CASES, line
from tests.support import CONFIGS, assert_close, build, params
from tests.trees import TREES


def twins(plan, folder):
    yield copy.deepcopy(plan)
    yield pickle.loads(pickle.dumps(plan))
    yield lingsched.Plan.Params().FromText(plan.ToText())
    for name in ("plan.yaml", "plan.json"):
        lingsched.save(plan, folder / name)
        yield lingsched.load(folder / name)


@settings(max_examples=60)
@example(case=CASES[0], name="\r\n", key="a[0]'\"\\ : b")
@example(case=CASES[0], name="tRue", key="\x85")
@example(case=CASES[0], name="1_0.", key="<<")
@example(case=CASES[0], name="\x85" + "long\t " * 40, key="?")
@given(case=TREES, name=st.text(), key=st.text(min_size=1))
@pytest.mark.slow
def test_random_params_survive(case, name, key, tmp_path):
    plan = lingsched.Plan.Params().Set(schedules={key: params(case).Set(name=name)})
    for twin in twins(plan, tmp_path):
        assert twin == plan


@pytest.mark.parametrize("path", sorted(CONFIGS.iterdir()), ids=lambda path: path.stem)
def test_a_plan_survives_with_its_units(path, tmp_path):
    p = lingsched.load(path)
    plan = p.Instantiate()
    steps = [plan.total_steps * tenth // 10 for tenth in range(10)]
    rebuilt = [twin.Instantiate() for twin in twins(p, tmp_path)]
    for twin in [*rebuilt, pickle.loads(pickle.dumps(plan))]:
        assert twin.params == plan.params
        assert all(twin[name](steps).tolist() == s(steps).tolist() for name, s in plan.items())


@pytest.fixture
def together():
    """Runs `work(i)` in 8 threads, which start at once and take turns as often as they can."""

    def together(work):
        start = threading.Barrier(8)

        def work_once_all_are_ready(thread):
            start.wait()
            return work(thread)

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(work_once_all_are_ready, range(8)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield together
    sys.setswitchinterval(interval)


def test_threads_share_a_schedule_from_its_first_call(together):
    steps = [7**power for power in range(8)]
    for case in CASES:
        s = params(case).Instantiate()
        found = together(lambda i, s=s: s([steps[i]])[0] if i % 2 else s(steps[i]))
        assert_close(found, [float(oracle.value(case, t)) for t in steps], steps, 1e-9)


def test_each_thread_has_its_own_step(together, tf):
    s = params(line((0, 0), (8, 8))).Instantiate()

    def read(step):
        with py_utils.GlobalStepContext(step):
            return {float(s.Value()) for _ in range(50)}

    assert together(read) == [{step} for step in range(8)]


@pytest.mark.parametrize("with_file", [False, True])
def test_threads_read_while_one_observes(together, tmp_path, with_file):
    plateau = schedule.DevBased.Params().Set(window=1, decay=0.5, min_factor=0)
    plateau.metric_history.logdir = tmp_path if with_file else ""
    s = build("Scaled", schedule=plateau, factor=2**30)

    def work(thread):
        if thread == 0:
            return [s.Observe(step, 1.0) for step in range(31)]
        return [s(0) for _ in range(31)]

    for seen in together(work)[1:]:
        assert seen == sorted(seen, reverse=True)
    assert s(0) == 1
