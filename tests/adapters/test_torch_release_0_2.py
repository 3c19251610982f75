"""PyTorch's checkpoints from 0.2.0 resume to the weights that 0.2.0 went on to."""

import pytest

from tests.adapters.torch_support import NO_WARNINGS, reloaded, torch

from tests.adapters.torch_runs_0_2 import RUNS, SAVED_AT, build, distributed_state, train  # isort: skip
from tests.support import DATA

pytestmark = NO_WARNINGS

STORED = DATA / "release_0_2" / "torch"
MODEL, OPTIMIZER, SCHEDULER = range(3)


def assert_ends_as(name, parts, start=SAVED_AT):
    expected = torch.load(STORED / "ends.pt")[name]
    torch.testing.assert_close(train(*parts, range(start, 9)), expected, rtol=1e-6, atol=0)


def load(name, parts, order):
    states = torch.load(STORED / f"{name}.pt", weights_only=True)
    for index in (MODEL, *order):
        parts[index].load_state_dict(states[index])


@pytest.mark.parametrize("order", [(OPTIMIZER, SCHEDULER), (SCHEDULER, OPTIMIZER), (OPTIMIZER,)])
@pytest.mark.parametrize("name", ["default", "auto", "own"])
def test_states_resume_with_default_arguments(name, order):
    parts = build(is_own=name == "own")
    load(name, parts, order)
    assert_ends_as(name, parts)


@pytest.mark.parametrize("name", ["default", "auto", "own"])
def test_pickled_objects(name):
    assert_ends_as(name, torch.load(STORED / f"{name}_objects.pt", weights_only=False))


def test_a_pickled_optimizers_next_checkpoint_resumes_silently_under_the_plan():
    old = torch.load(STORED / "auto_objects.pt", weights_only=False)
    train(*old, [SAVED_AT])
    new = build()
    for ours, theirs in zip(new, old, strict=True):
        ours.load_state_dict(reloaded(theirs.state_dict()))
    assert_ends_as("auto", new, SAVED_AT + 1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("default", {}), ("auto", {}), ("auto", RUNS["auto"]), ("own", RUNS["own"])],
)
def test_a_distributed_checkpoint(name, arguments):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import set_state_dict

    model, optimizer, scheduler = parts = build(**arguments)
    state = distributed_state(*parts)
    with pytest.warns(UserWarning, match="single process"):
        checkpoint.load(state, checkpoint_id=STORED / name)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    scheduler.load_state_dict(state["scheduler"])
    assert_ends_as(name, parts)


def test_a_checkpoint_keeps_the_grouping_that_a_wrapper_gave_it():
    kept = r"parameter groups are kept.* \['1\.weight'\]"
    parts = build(is_wrapped=True)
    with pytest.warns(UserWarning, match=kept):
        load("wrapped", parts, (OPTIMIZER, SCHEDULER))
    train(*parts, [SAVED_AT])
    # So does the next checkpoint of that run, which records the plan.
    later = build(is_wrapped=True)
    with pytest.warns(UserWarning, match=kept):
        for ours, theirs in zip(later, parts, strict=True):
            ours.load_state_dict(reloaded(theirs.state_dict()))
    assert_ends_as("wrapped", later, SAVED_AT + 1)
