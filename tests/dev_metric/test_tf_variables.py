"""The state in TensorFlow's variables: compiled code, sessions and checkpoints."""

import pytest

from lingsched import ConfigError, early_stop
from tests.cases import line
from tests.dev_metric.support import FACTORS, FLAT, RECORDS, RULE, dev, evaluator
from tests.support import build


def test_a_history_file_under_xla_warns_once_and_refresh_works(tmp_path, tf):
    s = dev(tmp_path, window=10).Instantiate()
    read = tf.function(lambda: s.Value() * s.Value(), jit_compile=True)
    with pytest.warns(UserWarning, match="Refresh") as caught:
        read()
    assert len([warning for warning in caught if "XLA" in str(warning.message)]) == 1
    for record in FLAT[:2]:
        evaluator(tmp_path)(*record)
    assert float(read()) == 1
    s.Refresh()
    assert float(read()) == 0.25  # The square of one drop.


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
