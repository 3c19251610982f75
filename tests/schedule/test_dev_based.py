"""`DevBasedSchedule` in every framework, and in the commands."""

import math
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import lingsched
from lingsched import ConfigError, early_stop, schedule
from tests import oracle
from tests.cases import spec
from tests.dev_metric.support import FACTORS, FLAT, RECORDS, RULE, dev, evaluator, reader
from tests.support import build, params, python

LIVE_MODES = ["python", "tf-eager", "tf-function", "jax", "jax-jit", "jax-jit-constant", "torch"]


@pytest.mark.parametrize("mode", LIVE_MODES)
def test_a_history_file_is_read_live(tmp_path, mode):
    read = reader(dev(tmp_path, **RULE).Instantiate(), mode)
    append = evaluator(tmp_path)
    assert float(read()) == 1
    for record, factor in zip(RECORDS, FACTORS, strict=True):
        assert append(*record)
        assert float(read()) == pytest.approx(factor)


@pytest.mark.parametrize("mode", [*LIVE_MODES, "tf-xla"])
@pytest.mark.parametrize("with_file", [False, True])
@pytest.mark.filterwarnings("ignore:Under XLA")
def test_observe_reaches_a_child_of_a_composite(tmp_path, mode, with_file):
    logdir = tmp_path if with_file else ""
    s = build("Scaled", schedule=dev(logdir, **RULE), factor=2)
    read = reader(s, mode)
    for record, factor in zip(RECORDS, FACTORS, strict=True):
        s.Observe(*record)
        assert float(read()) / 2 == pytest.approx(factor)
    assert (tmp_path / "eval_dev").exists() == with_file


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
    p = early_stop.EarlyStop.Params().Set(window=1, metric_history=s.params.metric_history)
    stop = p.Instantiate()
    stop.Stop()
    assert s(0) == factor
    assert stop.best_step == best_step


def random_history(rng, rollbacks):
    """Records with ties, near ties and non-finite numbers, and a rule for them."""
    pool = [0, 1, -1, 0.5, 0.75, -0.25, 2.0**-30, -(2.0**-30), 2.0**-40, math.nan, math.inf, 3]
    step = -1
    records = []
    for _ in range(24):
        if rollbacks and step > 8 and rng.random() < 0.15:
            step -= rng.randrange(8)
        else:
            step += rng.randrange(1, 6)
        records.append((step, float(rng.choice(pool))))
    rule = {
        "window": rng.randrange(1, 9),
        "tolerance": rng.choice([0, 0.1, 0.25, 1]),
        "decay": rng.choice([0.5, 0.9]),
        "minimize": rng.random() < 0.5,
    }
    return records, rule


@pytest.mark.parametrize("mode", ["python", "tf-eager", "tf-function", "jax-jit"])
@pytest.mark.parametrize("with_file", [False, True])
def test_random_histories_with_random_reads_and_restarts(tmp_path, mode, with_file):
    for seed in range(12):
        rng = random.Random(seed)
        logdir = tmp_path / str(seed) if with_file else ""
        records, rule = random_history(rng, rollbacks=with_file)
        s = dev(logdir, **rule).Instantiate()
        read = reader(s, mode)
        saved = []
        for record, expected in zip(records, oracle.dev_factors(records, **rule), strict=True):
            if with_file:
                evaluator(logdir)(*record)
            else:
                s.Observe(*record)
            if rng.random() < 0.2:
                saved.append(pickle.dumps(s))
            if saved and rng.random() < 0.1:
                # With a file any checkpoint works. Without one, only the latest state does.
                checkpoint = rng.choice(saved) if with_file else pickle.dumps(s)
                s = pickle.loads(checkpoint)
                read = reader(s, mode)
            if rng.random() < 0.5:
                assert float(read()) == pytest.approx(expected, rel=1e-6), (seed, record)


def test_explicit_state_under_scan_agrees_on_random_histories(jax):
    for seed in range(30):
        records, rule = random_history(random.Random(seed), rollbacks=False)
        s = build("Scaled", schedule=dev(**rule), factor=2)

        def update(state, record, s=s):
            step, metric = record
            state = s.observe(state, step, metric)
            # A second record of the same step must change nothing.
            state = s.observe(state, step, -1e9)
            return state, s.value(step, state) / 2

        steps, metrics = map(np.array, zip(*records, strict=True))
        _, factors = jax.lax.scan(update, s.initial_state(), (steps, metrics))
        np.testing.assert_allclose(factors, oracle.dev_factors(records, **rule), rtol=1e-5)
        assert s(0) == 2


def test_float32_decides_a_near_tie_as_exact_arithmetic_does(jax):
    s = dev(window=100, tolerance=1).Instantiate()
    first = s.observe(s.initial_state(), 1, 1.0)
    # In float32 each gain rounds to the tolerance. Only the last is truly above it.
    for metric, best_step in [(2.0**-30, 1), (0, 1), (-(2.0**-30), 2)]:
        assert int(jax.jit(s.observe)(first, 2, metric).best_step) == best_step


def test_the_factor_has_the_shape_of_the_step_and_survives_grad(jax, tf):
    s = dev().Instantiate()
    steps = np.zeros((2, 3), np.int32)
    assert s(steps).shape == (2, 3)
    assert s.Value(steps).shape == (2, 3)
    assert jax.jit(jax.vmap(s.value))(steps).shape == (2, 3)
    assert jax.jit(jax.grad(lambda w: w * s.value(3)))(2.0) == 1


def test_observe_rejects_an_ambiguous_metric_or_an_invalid_step():
    other = dev()
    other.metric_history.metric = "bleu"
    with pytest.raises(ConfigError, match="bleu and eval_dev/log_pplx"):
        build("CombinedMinimum", schedules=[dev(), other]).Observe(1, 1)
    with pytest.raises(ConfigError, match="no DevBasedSchedule"):
        build("Constant").Observe(1, 1)
    with pytest.raises(ConfigError, match="step must be a whole number"):
        dev().Instantiate().Observe(0.5, 100)


def test_an_evaluator_process_decays_the_rate_of_a_trainer_process(tmp_path):
    setup = """
import sys
sys.modules.update(tensorflow=None, jax=None, torch=None)
from lingsched import early_stop, schedule
p = schedule.DevBased.Params().Set(window=10)
p.metric_history.logdir = sys.argv[1]
s = p.Instantiate()
"""
    train = setup + "for step in sys.stdin: print(s(int(step)))"
    command = [sys.executable, "-uc", train, tmp_path]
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
    for record in FLAT:
        evaluator(tmp_path)(*record)
    late = spec(
        "Piecewise", boundaries=[5], schedules=[spec("ConstantOne"), dev(tmp_path, window=20)]
    )
    path = tmp_path / "plan.yaml"
    lingsched.save(params(late), path)

    def rows(*options):
        _, out, _ = cli("values", path, "--steps", "29,30,50", *options)
        return out.split()[1:]

    # The best record is at step 10, so a window of 20 drops at 30 and 50, and one of 40 at 50.
    plateau = "schedules.learning_rate.schedules[1]"
    assert rows() == ["29,1.0", "30,0.5", "50,0.25"]
    assert rows("--set", f"{plateau}.window=40") == ["29,1.0", "30,1.0", "50,0.5"]
    _, out, _ = cli("show", path)
    assert "schedules[1].metric_history" in out
    code, _, _ = cli("check", path)
    assert code == 0
    elsewhere = f"{plateau}.metric_history.logdir=nowhere"
    _, _, err = cli("values", path, "--steps", "29,30,50", "--set", elsewhere)
    assert "no records in nowhere/" in err


def test_evaluations_in_memory_are_replayed_from_their_steps():
    s = schedule.DevBased.Params().Set(window=100, decay=0.5).Instantiate()
    for step in (100, 200, 300):
        s.Observe(step, 1.0)
    assert s.Replayed()([199, 200, 299, 300]).tolist() == [1, 0.5, 0.5, 0.25]
    s.RestoreState(s.SaveState())
    assert s.Replayed()([0, 300]).tolist() == [0.25, 0.25]
