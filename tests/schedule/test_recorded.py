"""Against values that the real Lingvo and lingvo.jax gave."""

import numpy as np
import pytest

from lingsched import cluster_factory, schedule
from lingsched.hyperparams import plain
from lingsched_jax import schedules
from tests import oracle
from tests.support import ONE_MODE_EACH, evaluate, params, recorded

LINGVO_TF = recorded("lingvo_tf.json")
LINGVO_JAX = recorded("lingvo_jax.json")
SOURCES = [(LINGVO_TF, schedule), (LINGVO_JAX, schedules)]


def assert_matches(actual, case):
    """The recorded values carry Lingvo's own float32 rounding."""
    expected = np.array(case["values"])
    slack = 1e-6 * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=slack, err_msg=str(case["params"]))


@pytest.mark.parametrize("mode", [*ONE_MODE_EACH, "tf-function", "jax-jit"])
def test_all_recorded_values_match(mode):
    count = 0
    for data, module in SOURCES:
        for case in data["cases"]:
            gpus = case.get("gpus", 1)
            with cluster_factory.ForTestingWorker(mode="sync", job="trainer_client", gpus=gpus):
                s = params(case["params"], module).Instantiate()
            assert_matches(evaluate(s, case["steps"], mode), case)
            count += len(case["steps"])
    assert count == 4525  # All the values in the two files, so that none is skipped.


def test_the_oracle_agrees_with_lingvo():
    for case in LINGVO_TF["cases"]:
        spec = dict(case["params"])
        # The oracle knows no cluster, so it is told the splits that Lingvo found there.
        for name in ("num_splits", "num_replicas"):
            if name in spec and not spec[name]:
                spec[name] = case["gpus"]
        assert_matches([float(oracle.value(spec, step)) for step in case["steps"]], case)


def test_defaults_are_lingvos():
    for data, module in SOURCES:
        for defaults in data["defaults"]:
            ours = getattr(module, defaults["cls"]).Params()
            if module is schedule:
                assert set(ours.GetKeys()) == {"name", "dtype", *defaults}
            for name, expected in defaults.items():
                if name == "schedules" and expected:
                    assert ours.schedules == params(expected)
                elif name == "metric_history":
                    assert vars(ours.metric_history) == expected
                elif name != "cls":
                    assert plain.to_plain(ours.Get(name)) == expected, (defaults["cls"], name)


def test_both_modules_offer_every_name_with_and_without_the_word_schedule():
    differ = {"LinearRampupExponentialDecay", "LinearRampupPiecewiseConstant"}
    for name in schedule.__all__:
        if name != "BaseSchedule":
            assert getattr(schedule, name.replace("Schedule", "")) is getattr(schedule, name)
        if name in differ:
            assert getattr(schedules, name) is not getattr(schedule, name)
        else:
            assert getattr(schedules, name) is getattr(schedule, name)
