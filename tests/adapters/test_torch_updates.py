"""Where a plan's update differs from PyTorch's own: 16-bit weights, and RMSprop's momentum."""

import pickle

import numpy as np
import pytest

from lingsched import ConfigError
from tests.adapters.torch_support import NO_WARNINGS, adapter, reloaded, torch

from tests.adapters import rmsprop_runs_0_2 as old  # isort: skip
from tests.adapters.drivers import plan_of, skip_without_muon
from tests.cases import line
from tests.support import DATA

pytestmark = NO_WARNINGS

RATE = line((0, 0.01), (40, 0))
SECTIONS = [
    {"name": "sgd", "momentum": 0.99},
    {"name": "adam"},
    {"name": "adamw"},
    {"name": "adadelta"},
    {"name": "rmsprop", "momentum": 0.9},
    {"name": "muon"},
    {"name": "lamb", "groups": [{"match": "w", "name": "adamw"}]},
]


def build(section, dtype, **options):
    if section["name"] == "muon":
        skip_without_muon("pytorch")
    weight = torch.nn.Parameter(torch.zeros(2, 2, dtype=dtype))
    return weight, adapter.optimizer(plan_of(RATE, section), {"w": weight}, **options)[0]


def updates(weight, optimizer, steps):
    """Each update starts from 0, so that it is not lost in the weight's own rounding."""
    moves = []
    for step in steps:
        weight.data.zero_()
        # These are exact in 16 bits, and their squares underflow in float16.
        weight.grad = (torch.tensor([[1, -2], [3, step % 5]]) * 2.0**-14).to(weight.dtype)
        optimizer.step()
        moves.append(weight.detach().clone())
    return torch.stack(moves)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section["name"])
def test_a_16_bit_weight_gets_the_float32_update_also_after_a_resume(section, dtype):
    wanted = updates(*build(section, torch.float32), range(30)).to(dtype)
    weight, optimizer = build(section, dtype)
    first = updates(weight, optimizer, range(15))
    weight, resumed = build(section, dtype)
    resumed.load_state_dict(reloaded(optimizer.state_dict()))
    got = torch.cat([first, updates(weight, resumed, range(15, 30))])
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_fused_keeps_pytorchs_moments_even_when_it_resumes_float32_ones():
    weight, optimizer = build({"name": "adamw"}, torch.bfloat16)
    updates(weight, optimizer, range(2))
    weight, fused = build({"name": "adamw"}, torch.bfloat16, fused=True)
    fused.load_state_dict(reloaded(optimizer.state_dict()))
    updates(weight, fused, range(2))
    assert fused.state[weight]["exp_avg_sq"].dtype == torch.bfloat16


def test_fused_float16_is_refused_also_after_the_model_is_cast():
    with pytest.raises(ConfigError, match="Remove fused=True"):
        build({"name": "adamw"}, torch.float16, fused=True)
    weight, optimizer = build({"name": "adamw"}, torch.float32, fused=True)
    weight.data = weight.data.half()
    with pytest.raises(ConfigError, match="Remove fused=True"):
        updates(weight, optimizer, [0])


@pytest.mark.parametrize(
    "options",
    [{}, {"foreach": True}, {"centered": True}, {"maximize": True}, {"tensor_rate": True}],
)
def test_rmsprops_momentum_holds_the_rate(options):
    weight = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))
    section = {"name": "rmsprop", "momentum": 0.8, "weight_decay": 0.1, "epsilon": 0.01}
    plan = plan_of(line((0, 0.5), (5, 0)), section)
    optimizer, _ = adapter.optimizer(plan, {"w": weight}, **options)
    wanted, mean, square, momentum = 2.0, 0, 0, 0
    for step in range(7):
        weight.grad = torch.tensor(np.cos(step))
        optimizer.step()
        gradient = (-1 if "maximize" in options else 1) * np.cos(step) + 0.1 * wanted
        mean = 0.9 * mean + 0.1 * gradient if "centered" in options else 0
        square = 0.9 * square + 0.1 * gradient**2
        rate = max(0.5 - 0.1 * step, 0)
        momentum = 0.8 * momentum + rate * gradient / (np.sqrt(square - mean**2) + 0.01)
        wanted -= momentum
    assert weight.item() == pytest.approx(wanted, rel=1e-12)


def stored(name):
    states, objects, end = torch.load(DATA / "release_0_2/torch/rmsprop.pt", weights_only=False)[
        name
    ]
    return pickle.loads(states), pickle.loads(objects), end


@pytest.mark.parametrize("name", old.SECTIONS)
def test_rmsprop_continues_with_the_momentum_of_0_2_and_converts_it_once(name):
    states, objects, end = stored(name)
    loaded, loaded_again = old.build(name), old.build(name)
    for part, again, state in zip(loaded, loaded_again, states, strict=True):
        part.load_state_dict(state)
        again.load_state_dict(reloaded(part.state_dict()))
    for parts in (loaded, loaded_again, pickle.loads(pickle.dumps(objects))):
        torch.testing.assert_close(
            old.train(*parts, range(old.SAVED_AT, 9)), end, rtol=1e-6, atol=0
        )


def test_a_warm_start_drops_rmsprops_momentum_whose_rate_is_unknown():
    _, optimizer, _ = old.build("alone")
    optimizer.load_state_dict(optimizer.state_dict() | {"state": stored("alone")[0][1]["state"]})
    entries = optimizer.state.values()
    assert [(e["momentum_buffer"].any(), e["square_avg"].all()) for e in entries] == [(0, 1)] * 2
