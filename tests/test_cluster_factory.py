"""The cluster that schedules scale by. Expected values were read from Lingvo 0.13.1."""

import pytest

from lingsched import ConfigError, cluster_factory, hyperparams
from tests.support import build


def splits():
    """The number of splits that a schedule takes from the current cluster."""
    return build("LinearRampupExponentialDecayScaledByNumSplit").params.num_splits


@pytest.mark.parametrize(
    ("devices", "expected"),
    [({}, 1), ({"gpus": 4, "split_size": 2}, 2), ({"tpus": 8}, 8), ({"cpus": 3}, 3)],
)
def test_splits_come_from_the_cluster(devices, expected):
    with cluster_factory.ForTestingWorker(mode="sync", job="trainer_client", **devices):
        assert splits() == expected
    assert splits() == 1


def test_an_async_cluster_names_the_field_to_set():
    with cluster_factory.ForTestingWorker(gpus=4):
        with pytest.raises(ConfigError, match=r"^num_splits must be set"):
            splits()
        with pytest.raises(ConfigError, match=r"^num_replicas must be set"):
            build("LinearRampupSqrtDecayByBatchSizeAndReplicas", batch_size=8)


def test_devices_must_divide_into_splits():
    cluster = cluster_factory.ForTestingWorker(mode="sync", gpus=3, split_size=2)
    with cluster, pytest.raises(ConfigError, match="3 worker devices"):
        splits()


def defined(**values):
    """Lingvo-style Params, with a field for each keyword."""
    p = hyperparams.Params()
    for name, value in values.items():
        p.Define(name, value, "")
    return p
