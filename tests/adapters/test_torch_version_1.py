"""PyTorch's checkpoints from 0.1.0 resume to the weights that 0.1.0 went on to."""

import pytest

import lingsched
from tests.adapters.torch_support import NO_WARNINGS, adapter, torch
from tests.support import DATA

pytestmark = NO_WARNINGS

STORED = DATA / "version_1"
# For each optimizer: its checkpoint after five updates, and under `end` the weights after eight.
RUNS = torch.load(STORED / "pytorch_optimizers.pt", weights_only=True)


def plan_with(name):
    p = lingsched.load(STORED / "plan.yaml")
    p.optimizer.Set(name=name, exclude="bias", weight_decay=0.1)
    return p.Instantiate()


def new_model():
    return torch.nn.ParameterDict({"kernel": torch.zeros(2), "bias": torch.zeros(1)})


def assert_goes_on_as(name, model, optimizer, scheduler=None, rate=None):
    for step in range(5, 8):
        for weight in model.values():
            weight.grad = torch.cos(weight.detach() + step)
        optimizer.step()
        if scheduler:
            scheduler.step()
        if step == 5 and scheduler:
            scheduler.observe(1.0)
        elif step == 5:
            rate.Observe(6, 1.0)
    torch.testing.assert_close(dict(model.state_dict()), RUNS[name]["end"], rtol=1e-6, atol=0)


@pytest.mark.parametrize("stepping", [None, "manual", "auto"])
@pytest.mark.parametrize("order", [("optimizer", "scheduler"), ("scheduler", "optimizer")])
@pytest.mark.parametrize("name", ["sgd", "adamw", "lars", "lamb"])
def test_the_state_of_a_plans_optimizer(name, order, stepping):
    saved = torch.load(STORED / "pytorch_optimizers.pt", weights_only=True)[name]
    model = new_model()
    model.load_state_dict(saved["model"])
    optimizer, scheduler = adapter.optimizer(
        plan_with(name), model.named_parameters(), stepping=stepping
    )
    for part in order:
        {"optimizer": optimizer, "scheduler": scheduler}[part].load_state_dict(saved[part])
    assert_goes_on_as(name, model, optimizer, scheduler)


def test_the_state_of_lamb_with_a_schedule():
    model = new_model()
    model.load_state_dict(RUNS["LAMB"]["model"])
    rate = plan_with("lamb")["learning_rate"]
    optimizer = adapter.LAMB(model.named_parameters(), rate)
    optimizer.load_state_dict(RUNS["LAMB"]["optimizer"])
    assert_goes_on_as("LAMB", model, optimizer, rate=rate)


def test_pickled_objects():
    assert_goes_on_as("adamw", *torch.load(STORED / "pytorch_objects.pt", weights_only=False))
    model, optimizer, rate = torch.load(STORED / "pytorch_lamb_object.pt", weights_only=False)
    assert_goes_on_as("LAMB", model, optimizer, rate=rate)


def test_a_distributed_checkpoint():
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    model = new_model()
    optimizer, scheduler = adapter.optimizer(plan_with("adamw"), model.named_parameters())
    weights, own = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": own, "scheduler": scheduler.state_dict()}
    with pytest.warns(UserWarning, match="single process"):
        checkpoint.load(state, checkpoint_id=STORED / "pytorch_distributed")
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    scheduler.load_state_dict(state["scheduler"])
    assert_goes_on_as("adamw", model, optimizer, scheduler)
