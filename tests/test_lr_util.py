"""Schedules from numbers of epochs. Expected values were read from Lingvo 0.13.1.

An epoch here is 1001 samples in batches of 8 on each of 4 GPUs: 31.28125 steps.
"""

import pytest

from lingsched import ConfigError, cluster_factory, lr_util, schedule
from tests.test_cluster_factory import defined


@pytest.fixture(autouse=True)
def four_gpus():
    with cluster_factory.ForTestingWorker(mode="sync", job="trainer_client", gpus=4, split_size=2):
        yield


@pytest.fixture
def train_p():
    return defined(max_steps=None, lr_schedule=None)


@pytest.fixture
def input_p():
    return defined(num_samples=1001, batch_size=8)


def test_exponential_rate_from_epochs(train_p, input_p):
    lr_util.SetExponentialLR(train_p, input_p, exp_start_epoch=3, total_epoch=10)
    expected = schedule.LinearRampupExponentialDecayScaledByNumSplit.Params().Set(
        warmup=0, warmup_init=1, decay_start=93.84375, decay_end=297.171875, num_splits=1
    )
    assert train_p.max_steps == 313
    assert train_p.lr_schedule == expected


def test_cosine_rate_from_epochs(train_p, input_p):
    lr_util.SetCosineLR(train_p, input_p, total_epoch=10, warmup_epoch=1.5, warmup_init=0.1)
    expected = schedule.LinearRampupCosine.Params().Set(
        warmup_steps=46.921875, warmup_init=0.1, total_steps=312.8125
    )
    assert train_p.max_steps == 313
    assert train_p.lr_schedule == expected


def test_a_bad_epoch_changes_nothing(train_p, input_p):
    input_p.num_samples = 0
    with pytest.raises(ConfigError, match="num_samples must be above 0"):
        lr_util.SetCosineLR(train_p, input_p, total_epoch=10)
    assert train_p.max_steps is None
