"""Short PyTorch runs whose checkpoints release 0.2.0 wrote to `data/release_0_2/torch/`.

`python torch_runs_0_2.py FOLDER` wrote them, once, with that release on the path.
"""

import sys
from pathlib import Path

import torch
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict

import lingsched
from lingsched.adapters import torch as adapter

SAVED_AT = 5
LINE = {"cls": "Linear", "start": [0, 0.1], "limit": [10, 0]}
RATE = {"cls": "Product", "schedules": [LINE, {"cls": "DevBased", "window": 2}]}
# Under activation checkpointing, 0.2.0 left the second block's matrix out of the group.
SECTION = {
    "name": "adamw",
    "clip_norm": 1,
    "weight_decay": 0.1,
    "exclude": "bias",
    "groups": [{"match": r"^\d\.weight", "name": "sgd", "momentum": 0.5}],
}
# The arguments of `build`. With no `stepping`, 0.2.0 followed `scheduler.step()`.
RUNS = {
    "default": {},
    "auto": {"stepping": "auto"},
    "own": {"is_own": True},
    "wrapped": {"is_wrapped": True},
}


def build(*, is_own=False, is_wrapped=False, **stepping):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    for weight in model.parameters():
        torch.nn.init.ones_(weight)
    if is_wrapped:
        from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

        model[1] = checkpoint_wrapper(model[1])
    config = {"schedules": {"learning_rate": RATE}, "optimizer": SECTION}
    plan = lingsched.from_dict(config).Instantiate()
    if is_own:
        optimizer = torch.optim.Adam(model.parameters())
        return model, optimizer, adapter.Scheduler(optimizer, plan["learning_rate"], **stepping)
    return model, *adapter.optimizer(plan, model.named_parameters(), **stepping)


def train(model, optimizer, scheduler, steps):
    """Returns the weights after these steps. The loss never improves, so the rate halves often."""
    for step in steps:
        for weight in model.parameters():
            weight.grad = torch.cos(weight.detach() + step)
        optimizer.step()
        scheduler.step()
        if step % 2:
            scheduler.observe(1.0)
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def distributed_state(model, optimizer, scheduler):
    weights, own = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": own, "scheduler": scheduler.state_dict()}


def write(folder):
    ends = {}
    for name, arguments in RUNS.items():
        parts = build(**arguments)
        train(*parts, range(SAVED_AT))
        torch.save([part.state_dict() for part in parts], folder / f"{name}.pt")
        if name != "wrapped":
            torch.save(parts, folder / f"{name}_objects.pt")
            checkpoint.save(distributed_state(*parts), checkpoint_id=folder / name)
        ends[name] = train(*parts, range(SAVED_AT, 9))
    torch.save(ends, folder / "ends.pt")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
