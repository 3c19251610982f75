"""The state in TensorFlow's variables: compiled code, sessions and checkpoints."""

import pytest

from lingsched import ConfigError, early_stop
from tests.cases import line
from tests.dev_metric.support import FACTORS, FLAT, RECORDS, RULE, dev, evaluator
from tests.support import build, python


@pytest.mark.parametrize("place", ["body", "branch", "loop", "inner function"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_xla_follows_a_history_file_without_refresh(tmp_path, tf, place):
    s = dev(tmp_path, window=10).Instantiate()

    def in_loop(flag):
        return tf.while_loop(lambda x: x < 0, lambda x: [s.Value()], [-1.0])[0]

    functions = {
        "body": lambda flag: s.Value(),
        "branch": lambda flag: tf.cond(flag, s.Value, lambda: 0.0),
        "loop": in_loop,
        "inner function": lambda flag: tf.function(s.Value, jit_compile=True)(),
    }
    read = tf.function(functions[place], jit_compile=True)
    for record, factor in zip(FLAT[:3], [1, 0.5, 0.25], strict=True):
        evaluator(tmp_path)(*record)
        assert float(read(tf.constant(True))) == factor
    assert float(s.theta.cur_factor) == 0.25


def test_xla_in_a_session_follows_a_history_file(tmp_path, tf):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        s = dev(tmp_path, window=10).Instantiate()
        value = tf.function(s.Value, jit_compile=True)()
        session.run(tf.compat.v1.global_variables_initializer())
        for record, factor in zip(FLAT[:3], [1, 0.5, 0.25], strict=True):
            evaluator(tmp_path)(*record)
            assert session.run(value) == factor


REPLICAS = """
import sys
import tensorflow as tf
from tests.adapters.workers import two_cpus
from tests.dev_metric.support import FLAT, dev, evaluator

strategy = two_cpus()
with strategy.scope():
    s = dev(sys.argv[1], window=10).Instantiate()
compiled = tf.function(s.Value, jit_compile=True)
ways = [
    lambda: strategy.run(s.Value),
    tf.function(lambda: strategy.run(s.Value)),
    tf.function(lambda: strategy.run(compiled)),
    lambda: strategy.run(tf.function(s.Value)),
]
for run in ways:
    run()
evaluator(sys.argv[1])(*FLAT[0])
for record, run in zip(FLAT[1:], ways):
    evaluator(sys.argv[1])(*record)
    print(*map(float, strategy.experimental_local_results(run())))
"""


def test_replicas_follow_a_history_file_without_refresh(tmp_path, tf):
    expected = ["0.5 0.5", "0.25 0.25", "0.125 0.125", "0.0625 0.0625"]
    assert python(REPLICAS, tmp_path).splitlines() == expected


def test_a_lingvo_program_in_a_session_with_a_saver(tmp_path, tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        p = dev(**RULE)
        early_stop.MetricHistory.SetLogdirInMetricHistories(p, tmp_path)
        with tf.name_scope("model"):
            s = p.Instantiate()
        initialize = v1.global_variables_initializer()
        saver = v1.train.Saver()
        value = s.Value()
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
        assert session.run(s.Value()) == pytest.approx(0.1)  # One drop from the restored 0.2.


def test_a_composites_theta_nests_and_is_checkpointed(tmp_path, tf):
    def make():
        return build("CombinedMinimum", schedules=[line((0, 9), (1, 9)), dev(window=10)])

    s = make()
    resumed = make()
    for record in FLAT[:3]:
        s.Observe(*record)
    assert float(s.theta.schedules[1].cur_factor) == 0.25
    path = tf.train.Checkpoint(lr=s.theta).save(str(tmp_path / "ckpt"))
    tf.train.Checkpoint(lr=resumed.theta).restore(path).assert_consumed()
    assert resumed(0) == 0.25
    assert float(resumed.Value(0)) == 0.25


def test_a_compiled_function_inside_a_cond_follows_observe(tf, tmp_path):
    s = build("DevBased", window=0, metric_history={"logdir": str(tmp_path)})
    inner = tf.function(lambda: s.Value(0), jit_compile=True)
    outer = tf.function(lambda take: tf.cond(take, inner, lambda: 0.0))
    with pytest.warns(UserWarning, match="inside tf.cond"):
        assert float(outer(tf.constant(True))) == 1
    s.Observe(1, 1.0)
    assert float(outer(tf.constant(True))) == 0.5
