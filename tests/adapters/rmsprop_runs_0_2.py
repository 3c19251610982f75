"""RMSprop runs whose checkpoints release 0.2.0 wrote to `data/release_0_2/torch/rmsprop.pt`.

`python rmsprop_runs_0_2.py FILE` wrote them, once, with that release on the path.
"""

import pickle
import sys

import torch

import lingsched
from lingsched.adapters import torch as adapter

SAVED_AT = 4
# The rate rises, and is constant from the last update before the checkpoint. From there the two
# rules give the same weights, if the momentum is converted at the right rate.
RATE = {"cls": "Linear", "start": [0, 0.001], "limit": [SAVED_AT - 1, 0.01]}
RMSPROP = {"name": "rmsprop", "momentum": 0.9}
SECTIONS = {
    "alone": RMSPROP | {"groups": [{"match": "bias", "lr_scale": 5}]},
    "mixed": {"name": "sgd", "groups": [{"match": "bias", "lr_scale": 5, **RMSPROP}]},
}


def build(name):
    model = torch.nn.Linear(2, 2)
    for weight in model.parameters():
        torch.nn.init.ones_(weight)
    config = {"schedules": {"learning_rate": RATE}, "optimizer": SECTIONS[name]}
    plan = lingsched.from_dict(config).Instantiate()
    return model, *adapter.optimizer(plan, model.named_parameters())


def train(model, optimizer, scheduler, steps):
    for step in steps:
        for weight in model.parameters():
            weight.grad = torch.cos(weight.detach() + step)
        optimizer.step()
        scheduler.step()
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def write(path):
    runs = {}
    for name in SECTIONS:
        parts = build(name)
        train(*parts, range(SAVED_AT))
        states = pickle.dumps([part.state_dict() for part in parts])
        runs[name] = states, pickle.dumps(parts), train(*parts, range(SAVED_AT, 9))
    torch.save(runs, path)


if __name__ == "__main__":
    write(sys.argv[1])
