"""cluster_factory and lr_util. Expected values were read from Lingvo 0.13.1."""

import pytest

from lingsched import ConfigError, cluster_factory, hyperparams, lr_util, schedule
from tests.support import build


def splits():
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
    p = hyperparams.Params()
    for name, value in values.items():
        p.Define(name, value, "")
    return p


@pytest.fixture
def task():
    with cluster_factory.ForTestingWorker(mode="sync", job="trainer_client", gpus=4, split_size=2):
        yield defined(max_steps=None, lr_schedule=None), defined(num_samples=1001, batch_size=8)


def test_exponential_rate_from_epochs(task):
    lr_util.SetExponentialLR(*task, exp_start_epoch=3, total_epoch=10)
    assert task[0].max_steps == 313
    assert task[
        0
    ].lr_schedule == schedule.LinearRampupExponentialDecayScaledByNumSplit.Params().Set(
        warmup=0, warmup_init=1, decay_start=93.84375, decay_end=297.171875, num_splits=1
    )


def test_cosine_rate_from_epochs(task):
    lr_util.SetCosineLR(*task, total_epoch=10, warmup_epoch=1.5, warmup_init=0.1)
    assert task[0].max_steps == 313
    assert task[0].lr_schedule == schedule.LinearRampupCosine.Params().Set(
        warmup_steps=46.921875, warmup_init=0.1, total_steps=312.8125
    )


def test_a_bad_epoch_changes_nothing(task):
    task[1].num_samples = 0
    with pytest.raises(ConfigError, match="num_samples must be above 0"):
        lr_util.SetCosineLR(*task, total_epoch=10)
    assert task[0].max_steps is None
