"""Trains a sharded model in one of two processes, and prints what became of each case.

Run as `python -m tests.adapters.sharded_torch RANK FOLDER`.
"""

import json
import os
import sys

import torch
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh

from lingsched import ConfigError
from lingsched.adapters.torch import optimizer
from tests.adapters.drivers import plan_of
from tests.cases import line

SECTIONS = {
    "plain": {"name": "sgd"},
    "clip": {"name": "sgd", "clip_norm": 0.1},
    "lars": {"name": "lars", "trust_coefficient": 0.1, "weight_decay": 0.1},
    "lamb": {"name": "lamb", "weight_decay": 0.1},
}


def with_fsdp1(model, **options):
    return fsdp.FullyShardedDataParallel(
        model, device_id=torch.device("cpu"), use_orig_params=True, **options
    )


WRAPPERS = {
    "fsdp1": with_fsdp1,
    "no_shard": lambda model: with_fsdp1(model, sharding_strategy=fsdp.ShardingStrategy.NO_SHARD),
    "fsdp2": lambda model: fsdp.fully_shard(model, mesh=init_device_mesh("cpu", (2,))),
}


def output_after_training(section, wrap):
    torch.manual_seed(0)
    model = wrap(torch.nn.Linear(3, 4))
    batch = torch.randn(5, 3)
    plan = plan_of(line((0, 0.5), (10, 0)), section)
    trainer, _ = optimizer(plan, model.named_parameters())
    for _ in range(3):
        trainer.zero_grad()
        model(batch).square().mean().backward()
        trainer.step()
    with torch.no_grad():
        return model(batch)


def outcome(section, wrap):
    try:
        sharded = output_after_training(section, wrap)
    except ConfigError as error:
        return "refused" if "FSDP1" in str(error) else str(error)
    whole = output_after_training(section, lambda model: model)
    return "right" if torch.allclose(sharded, whole, rtol=0, atol=1e-5) else "wrong"


def main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    outcomes = {
        wrapper: {name: outcome(section, wrap) for name, section in SECTIONS.items()}
        for wrapper, wrap in WRAPPERS.items()
    }
    sys.stdout.write(f"outcomes {json.dumps(outcomes)}\n")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
