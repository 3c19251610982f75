"""An update at a rate of 0 with gradients of 0 counts, though a checkpoint's dry run does not."""

import pickle

import pytest

import lingsched
from tests.adapters.torch_support import NO_WARNINGS, adapter, save_distributed, scalar, torch

pytestmark = NO_WARNINGS


def warming(name, stepping):
    rate = {"cls": "Linear", "start": [0, 0], "limit": [4, 1]}
    plan = lingsched.Plan.Params().Set(schedules={"learning_rate": rate}, optimizer={"name": name})
    return adapter.optimizer(plan.Instantiate(), {"w": scalar()}, stepping=stepping)


def rates_without_gradients(optimizer, scheduler=None):
    [group] = optimizer.param_groups
    rates = []
    for _ in range(4):
        group["params"][0].grad = torch.zeros(())
        rates.append(float(group["lr"]))
        optimizer.step()
        if scheduler:
            scheduler.step()
    return rates


@pytest.mark.parametrize("saves_first", [False, True])
@pytest.mark.parametrize("stepping", [None, "auto", "manual"])
@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_only_the_dry_run_is_left_uncounted(tmp_path, name, stepping, saves_first):
    optimizer, scheduler = warming(name, stepping)
    if saves_first:
        save_distributed(optimizer, tmp_path)
    assert rates_without_gradients(optimizer, scheduler) == [0, 0.25, 0.5, 0.75]
    if name == "adamw":
        assert [int(state["step"]) for state in optimizer.state.values()] == [4]


def test_a_pickled_optimizer_counts_its_first_update():
    optimizer = pickle.loads(pickle.dumps(warming("adamw", "auto")[0]))
    assert rates_without_gradients(optimizer) == [0, 0.25, 0.5, 0.75]
