import math
import os
import pickle
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest

from lingsched import ConfigError, early_stop, schedule
from tests import oracle
from tests.cases import line, spec
from tests.support import build, params, python

RECORDS = [(1, 10), (2, 5), (5, 4), (6, 4), (9, 4), (10, 3.9), (13, 3)]
FACTORS = [1, 1, 0.5, 0.5, 0.25, 0.25, 0.2]
RULE = {"tolerance": 1, "window": 2, "decay": 0.5, "min_factor": 0.2}
FLAT = [(10 * i, 1.0) for i in range(1, 7)]


def dev(logdir="", minimize=True, **fields):
    p = schedule.DevBased.Params().Set(**fields)
    p.metric_history.Set(logdir=str(logdir), minimize=minimize)
    return p


def evaluator(logdir):
    """Appends as another process would, without telling the schedule."""
    return early_stop.MetricHistory(dev(logdir).metric_history).Append


def reader(s, mode):
    if mode == "python":
        return lambda: s(0)
    if mode.startswith("tf"):
        tf = pytest.importorskip("tensorflow")
        return s.Value if mode == "tf-eager" else tf.function(s.Value, jit_compile=mode == "tf-xla")
    if mode == "torch":
        return lambda: s(pytest.importorskip("torch").tensor(0))
    jax = pytest.importorskip("jax")
    if mode == "jax-jit-constant":
        return jax.jit(lambda: s.value(0))
    run = jax.jit(s.value) if mode == "jax-jit" else s.value
    return lambda: run(0)


LIVE_MODES = ["python", "tf-eager", "tf-function", "jax", "jax-jit", "jax-jit-constant", "torch"]


@pytest.mark.parametrize("mode", LIVE_MODES)
def test_a_history_file_is_read_live(tmp_path, mode):
    read, append = reader(dev(tmp_path, **RULE).Instantiate(), mode), evaluator(tmp_path)
    assert float(read()) == 1
    assert [append(*record) and float(read()) for record in RECORDS] == pytest.approx(FACTORS)


@pytest.mark.parametrize("mode", [*LIVE_MODES, "tf-xla"])
@pytest.mark.parametrize("with_file", [False, True])
@pytest.mark.filterwarnings("ignore:Under XLA")
def test_observe_reaches_a_child_of_a_composite(tmp_path, mode, with_file):
    s = build("Scaled", schedule=dev(tmp_path if with_file else "", **RULE), factor=2)
    read = reader(s, mode)
    factors = [s.Observe(*record) or float(read()) / 2 for record in RECORDS]
    assert factors == pytest.approx(FACTORS)
    assert (tmp_path / "eval_dev").exists() == with_file


def test_under_xla_a_user_with_a_file_is_told_once_and_refresh_works(tmp_path, tf):
    s = dev(tmp_path, window=10).Instantiate()
    read = tf.function(lambda: s.Value() * s.Value(), jit_compile=True)
    with pytest.warns(UserWarning, match="Refresh") as caught:
        read()
    assert len([w for w in caught if "XLA" in str(w.message)]) == 1
    for record in FLAT[:2]:
        evaluator(tmp_path)(*record)
    assert float(read()) == 1
    s.Refresh()
    assert float(read()) == 0.25


def test_a_lingvo_program_in_a_session_with_a_saver(tmp_path, tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        p = dev(**RULE)
        early_stop.MetricHistory.SetLogdirInMetricHistories(p, tmp_path)
        with tf.name_scope("model"):
            s = p.Instantiate()
        initialize, saver, value = v1.global_variables_initializer(), v1.train.Saver(), s.Value()
        graph.finalize()
        assert s.theta.cur_factor.name == "LRSched/cur_factor/var:0"
        assert s.theta.ref_step.name == "LRSched/ref_step/var:0"
        session.run(initialize)
        history = s._metric_history
        history.params.local_filesystem = True
        for record, factor in zip(RECORDS, FACTORS, strict=True):
            history.ConditionalAppend("eval_dev", "log_pplx", *record)
            assert session.run(value) == pytest.approx(factor)
        assert session.run(s.theta.ref_step) == 13
        saver.save(session, str(tmp_path / "model"), write_meta_graph=False)
    with tf.Graph().as_default():
        s = dev(**{**RULE, "min_factor": 0}).Instantiate()
        session = v1.Session()
        v1.train.Saver().restore(session, str(tmp_path / "model"))
        with pytest.raises(ConfigError, match="session="):
            s.Observe(20, 9)
        s.Observe(20, 9, session)
        assert session.run(s.Value()) == pytest.approx(0.1)


def test_a_composites_theta_nests_and_is_checkpointed(tmp_path, tf):
    def make():
        return build("CombinedMinimum", schedules=[line((0, 9), (1, 9)), dev(window=10)])

    s, resumed = make(), make()
    for record in FLAT[:3]:
        s.Observe(*record)
    assert float(s.theta.schedules[1].cur_factor) == 0.25
    path = tf.train.Checkpoint(lr=s.theta).save(str(tmp_path / "ckpt"))
    tf.train.Checkpoint(lr=resumed.theta).restore(path).assert_consumed()
    assert resumed(0) == float(resumed.Value(0)) == 0.25


@pytest.mark.parametrize("every", [1, 2, 3, 6])
def test_the_factor_does_not_depend_on_how_often_it_is_read(tmp_path, every):
    s, append = dev(tmp_path, window=10).Instantiate(), evaluator(tmp_path)
    for count, record in enumerate(FLAT, 1):
        append(*record)
        if count % every == 0:
            factor = s(0)
    assert factor == 0.03125


@pytest.mark.parametrize("saved_after", [0, 3, 6])
def test_nor_on_which_checkpoint_is_restored(tmp_path, saved_after):
    s = dev(tmp_path, window=10).Instantiate()
    states = [s.SaveState(), *(s.Observe(*record) or s.SaveState() for record in FLAT)]
    resumed = dev(tmp_path, window=10).Instantiate()
    resumed.RestoreState(states[saved_after])
    assert resumed(0) == 0.03125


def test_a_checkpoint_without_its_file_goes_on_across_further_restarts(tmp_path, tf):
    def restart(s, logdir):
        path = tf.train.Checkpoint(lr=s.theta).save(str(tmp_path / "ckpt"))
        resumed = dev(tmp_path / logdir, window=10).Instantiate()
        tf.train.Checkpoint(lr=resumed.theta).restore(path)
        return resumed

    s = dev(tmp_path / "old", window=10).Instantiate()
    for record in FLAT[:3]:
        s.Observe(*record)
    s = restart(s, "new")
    assert float(s.Value()) == 0.25
    for record, factor in zip(FLAT[3:], [0.125, 0.0625, 0.03125], strict=True):
        evaluator(tmp_path / "new")(*record)
        assert float(s.Value()) == factor
        s = restart(s, "new")
        assert float(tf.function(s.Value)()) == factor
    assert float(restart(s, "old").Value()) == 0.25


def test_a_replaced_file_decides_and_a_deleted_one_changes_nothing(tmp_path):
    s = dev(tmp_path, window=10).Instantiate()
    for record in FLAT[:3]:
        s.Observe(*record)
    path = tmp_path / "eval_dev" / "log_pplx.history.txt"
    path.write_text("100 1\n110 1\n")
    assert s(0) == 0.5
    os.remove(path)
    assert s(0) == 0.5
    s.Observe(120, 1)
    assert s(0) == 0.25


@pytest.mark.parametrize(
    ("records", "fields", "factor", "best_step"),
    [
        ([(10, 0.1), (20, 0.2), (30, 0.3), (40, 0.4)], {"minimize": False}, 1, 40),
        ([(10, 3e-7), (20, 2e-7), (30, 1e-7), (40, 1e-30)], {}, 1, 40),
        ([(0, 1), (10, 2), (14, 1.5)], {}, 1, 0),
        ([(10, math.nan), (20, 1), (30, 0.5)], {}, 1, 30),
        ([(10, 1), (30, 2), (50, 2), (30, 0.5)], {}, 1, 30),
        ([(10, 1), (30, 0.5), (30, 2)], {}, 0.5, 10),
        ([(3 * 10**9, 1), (3 * 10**9 + 15, 1)], {}, 0.5, 3 * 10**9),
    ],
)
def test_records_that_lingvo_misreads(tmp_path, records, fields, factor, best_step):
    s = dev(tmp_path, window=15, **fields).Instantiate()
    for record in records:
        s.Observe(*record)
    stop = early_stop.EarlyStop.Params().Set(window=1, metric_history=s.params.metric_history)
    stop = stop.Instantiate()
    stop.Stop()
    assert (s(0), stop.best_step) == (factor, best_step)


def random_history(rng, rollbacks):
    pool = [0, 1, -1, 0.5, 0.75, -0.25, 2.0**-30, -(2.0**-30), 2.0**-40, math.nan, math.inf, 3]
    step, records = -1, []
    for _ in range(24):
        back = rollbacks and step > 8 and rng.random() < 0.15
        step += -rng.randrange(8) if back else rng.randrange(1, 6)
        records.append((step, float(rng.choice(pool))))
    rule = {"window": rng.randrange(1, 9), "tolerance": rng.choice([0, 0.1, 0.25, 1])}
    return records, {**rule, "decay": rng.choice([0.5, 0.9]), "minimize": rng.random() < 0.5}


@pytest.mark.parametrize("mode", ["python", "tf-eager", "tf-function", "jax-jit"])
@pytest.mark.parametrize("with_file", [False, True])
def test_random_histories_whatever_the_reading_and_restarts(tmp_path, mode, with_file):
    for seed in range(12):
        rng, logdir = random.Random(seed), tmp_path / str(seed) if with_file else ""
        records, rule = random_history(rng, rollbacks=with_file)
        s = dev(logdir, **rule).Instantiate()
        read, saved = reader(s, mode), []
        for record, expected in zip(records, oracle.dev_factors(records, **rule), strict=True):
            (evaluator(logdir) if with_file else s.Observe)(*record)
            if rng.random() < 0.2:
                saved.append(pickle.dumps(s))
            if saved and rng.random() < 0.1:
                s = pickle.loads(rng.choice(saved) if with_file else pickle.dumps(s))
                read = reader(s, mode)
            if rng.random() < 0.5:
                assert float(read()) == pytest.approx(expected, rel=1e-6), (seed, record)


def test_explicit_state_under_scan_agrees_on_random_histories(jax):
    for seed in range(30):
        records, rule = random_history(random.Random(seed), rollbacks=False)
        s = build("Scaled", schedule=dev(**rule), factor=2)

        def update(state, record, s=s):
            state = s.observe(state, *record)
            stale = s.observe(state, record[0], -1e9)
            return stale, s.value(record[0], stale) / 2

        steps, metrics = map(np.array, zip(*records, strict=True))
        _, factors = jax.lax.scan(update, s.initial_state(), (steps, metrics))
        np.testing.assert_allclose(factors, oracle.dev_factors(records, **rule), 1e-5)
        assert s(0) == 2


def test_float32_decides_a_near_tie_as_exact_arithmetic_does(jax):
    s = dev(window=100, tolerance=1).Instantiate()
    first = s.observe(s.initial_state(), 1, 1.0)
    best = [int(jax.jit(s.observe)(first, 2, m).best_step) for m in (2.0**-30, 0, -(2.0**-30))]
    assert best == [1, 1, 2]


def test_the_factor_has_the_shape_of_the_step_and_survives_grad(jax, tf):
    s = dev().Instantiate()
    steps = np.zeros((2, 3), np.int32)
    assert (
        s(steps).shape == s.Value(steps).shape == jax.jit(jax.vmap(s.value))(steps).shape == (2, 3)
    )
    assert jax.jit(jax.grad(lambda w: w * s.value(3)))(2.0) == 1


def test_an_evaluation_that_has_no_one_taker_is_refused():
    other = dev()
    other.metric_history.metric = "bleu"
    with pytest.raises(ConfigError, match="bleu and eval_dev/log_pplx"):
        build("CombinedMinimum", schedules=[dev(), other]).Observe(1, 1)
    with pytest.raises(ConfigError, match="no DevBasedSchedule"):
        build("Constant").Observe(1, 1)
    with pytest.raises(ConfigError, match="step must be a whole number"):
        dev().Instantiate().Observe(0.5, 100)


def test_an_unreadable_history_warns_once_and_training_goes_on(tmp_path):
    (tmp_path / "eval_dev" / "log_pplx.history.txt").mkdir(parents=True)
    s = dev(tmp_path).Instantiate()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (s(0), s(1)) == (1, 1)
    assert len(caught) == 1


def test_an_evaluator_process_decays_the_rate_of_a_trainer_process(tmp_path):
    setup = """
import sys
sys.modules.update(tensorflow=None, jax=None, torch=None)
from lingsched import early_stop, schedule
p = schedule.DevBased.Params().Set(window=10)
p.metric_history.logdir = sys.argv[1]
s = p.Instantiate()
"""
    command = [
        sys.executable,
        "-uc",
        setup + "for step in sys.stdin: print(s(int(step)))",
        tmp_path,
    ]
    evaluate = setup + "early_stop.MetricHistory.ConditionalAppend('eval_dev', 'log_pplx', {}, 1)"
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as trainer:
        rates = []
        for step in (10, 20, 30):
            python(evaluate.format(step), tmp_path)
            print(step, file=trainer.stdin, flush=True)
            rates.append(float(trainer.stdout.readline()))
    assert rates == [1, 0.5, 0.25]


def test_commands_replay_the_history_in_steps_of_the_run(tmp_path, cli):
    import lingsched

    for record in FLAT:
        evaluator(tmp_path)(*record)
    late = spec(
        "Piecewise", boundaries=[5], schedules=[spec("ConstantOne"), dev(tmp_path, window=20)]
    )
    path = tmp_path / "plan.yaml"
    lingsched.save(params(late), path)
    values = "values", path, "--steps", "29,30,50"
    assert cli(*values)[1].split()[1:] == ["29,1.0", "30,0.5", "50,0.25"]
    longer = "--set", "schedules.learning_rate.schedules[1].window=40"
    assert cli(*values, *longer)[1].split()[1:] == ["29,1.0", "30,1.0", "50,0.5"]
    assert "schedules[1].metric_history" in cli("show", path)[1]
    assert cli("check", path)[0] == 0
    elsewhere = "--set", "schedules.learning_rate.schedules[1].metric_history.logdir=nowhere"
    assert "no records in nowhere/" in cli(*values, *elsewhere)[2]


def test_evaluating_the_restored_step_again_keeps_the_factor(tmp_path):
    old, new = (dev(tmp_path / name, window=10).Instantiate() for name in ("lost", "new"))
    for step in (10, 20, 30, 40):
        old.Observe(step, 1.0)
    new.RestoreState(old.SaveState())
    new.Observe(40, 1.0)
    assert new(40) == 0.125
    new.Observe(50, 1.0)
    assert new(50) == 0.0625


def test_evaluations_in_memory_are_replayed_from_their_steps():
    s = schedule.DevBased.Params().Set(window=100, decay=0.5).Instantiate()
    for step in (100, 200, 300):
        s.Observe(step, 1.0)
    assert s.Replayed()([199, 200, 299, 300]).tolist() == [1, 0.5, 0.5, 0.25]
    s.RestoreState(s.SaveState())
    assert s.Replayed()([0, 300]).tolist() == [0.25, 0.25]
