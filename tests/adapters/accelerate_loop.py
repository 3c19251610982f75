"""An ordinary accelerate loop, and what it does in one of two processes.

Run as `python -m tests.adapters.accelerate_loop RANK FOLDER`.
"""

import json
import os
import sys
import warnings

import accelerate
import torch

from lingsched.adapters.torch import optimizer
from tests.adapters.drivers import plan_of
from tests.cases import line

FALLING = line((0, 1), (100, 0))
# An evaluation that is no better than the best halves the rate.
FALLING_AND_HALVING = {"cls": "Product", "schedules": [FALLING, {"cls": "DevBased", "window": 1}]}


class Loop:
    """Trains a line whose bias has a gradient of 1, and whose slope has one of 0.75.

    Both are exact in 16 bits, and their norm is 1.25.
    """

    def __init__(self, accelerator, plan, batches, stepping=None, **options):
        model = torch.nn.Linear(1, 1)
        torch.nn.init.zeros_(model.weight)
        torch.nn.init.zeros_(model.bias)
        self.bias = model.bias
        self.accelerator = accelerator
        self.model, self.optimizer, self.scheduler = accelerator.prepare(
            model, *optimizer(plan, model.named_parameters(), stepping=stepping, **options)
        )
        rows = torch.full((batches * accelerator.num_processes, 1), 0.75)
        self.loader = accelerator.prepare(torch.utils.data.DataLoader(rows))

    def epoch(self, clip_norm=None):
        """How far each batch moved the bias."""
        moves = []
        for batch in self.loader:
            before = self.bias.item()
            with self.accelerator.accumulate(self.model):
                self.accelerator.backward(self.model(batch).mean())
                if clip_norm and self.accelerator.sync_gradients:
                    self.accelerator.clip_grad_norm_(self.model.parameters(), clip_norm)
                self.optimizer.step()
                self.scheduler.step()
                self.optimizer.zero_grad()
            moves.append(before - self.bias.item())
        return moves


def moves_with_a_resume(folder):
    """Three epochs with accumulation. The processes' mean dev loss is 2 and then 3."""

    def start():
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        return Loop(accelerator, plan_of(FALLING_AND_HALVING, {"name": "sgd"}), batches=3)

    first = start()
    # The first process alone would see an improvement.
    dev_losses = [[3, 1], [1, 5]][first.accelerator.process_index]
    moves = []
    for dev_loss in dev_losses:
        moves += first.epoch()
        first.scheduler.observe(dev_loss)
    first.accelerator.save_state(folder)
    first.accelerator.wait_for_everyone()
    second = start()
    second.accelerator.load_state(folder)
    return moves + second.epoch()


def moves_when_stepped_by_hand():
    plan = plan_of(FALLING, {"name": "sgd"})
    return Loop(accelerate.Accelerator(cpu=True), plan, batches=12, stepping="manual").epoch()


def with_warnings(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        moves = function(*args)
    return {"moves": moves, "warnings": [str(warning.message) for warning in caught]}


def main(rank, folder):
    # What `accelerate launch` would set.
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    outcomes = {
        "default": with_warnings(moves_with_a_resume, folder),
        "manual": with_warnings(moves_when_stepped_by_hand),
    }
    sys.stdout.write(f"outcomes {json.dumps(outcomes)}\n")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
