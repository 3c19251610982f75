"""A module whose weights show the rates applied. As a script, it is one of two processes."""

import json
import os
import sys
from pathlib import Path

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader

from lingsched import Plan, schedule
from lingsched.adapters.lightning import configure_optimizers

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def params_of(rate, run=None, **optimizer):
    params = Plan.Params().Set(optimizer={"name": "sgd", **optimizer})
    params.run.Set(**(run or {}))
    params.schedules["learning_rate"] = rate
    return params


def falling(end="100%"):
    """A rate that falls from 1 at the start to 0 at the `end`."""
    return schedule.Linear.Params().Set(start=(0, 1.0), limit=(end, 0.0))


def on_plateau():
    """A rate from 1, which is halved by every evaluation that is no new best."""
    return schedule.DevBased.Params().Set(window=1)


def from_file(logdir):
    """Like `on_plateau`, with the evaluations in eval_dev/loss.history.txt."""
    rate = on_plateau()
    rate.metric_history.Set(logdir=str(logdir), jobname="eval_dev", metric="loss")
    return rate


def loader(examples=8, batch_size=2):
    return DataLoader(torch.ones(examples), batch_size=batch_size)


class Probing:
    """Each batch has a gradient of 1, so that SGD moves a weight by the rate.

    `losses` has the dev loss by the number of updates made, and it is 9 at any other.
    """

    def __init__(self, plan, monitor=None, losses=None):
        super().__init__()
        self.body = torch.nn.Parameter(torch.zeros(1, 1, dtype=torch.float64))
        self.head = torch.nn.Parameter(torch.zeros(1, 1, dtype=torch.float64))
        self.plan = plan
        self.monitor = monitor
        self.losses = losses or {}
        self.moves = []
        self.head_moves = []

    def configure_optimizers(self):
        return configure_optimizers(self, self.plan, self.monitor)

    def training_step(self, batch):
        return (self.body + self.head).sum()

    def validation_step(self, batch):
        self.log("val_loss", self.losses.get(self.global_step, 9.0), batch_size=1)

    def on_train_batch_start(self, batch, batch_idx):
        self.before = self.global_step, self.body.item(), self.head.item()

    def on_train_batch_end(self, outputs, batch, batch_idx):
        step, body, head = self.before
        if self.global_step > step:
            self.moves.append(body - self.body.item())
            self.head_moves.append(head - self.head.item())


class Probe(Probing, pl.LightningModule):
    pass


def moves_in_two_processes(probe, epochs):
    trainer = pl.Trainer(
        **QUIET, devices=2, strategy="ddp", max_epochs=epochs, accumulate_grad_batches=2
    )
    trainer.fit(probe, loader(16), loader(4))
    return probe.moves


def main(rank, folder):
    torch.set_num_threads(1)
    # With LOCAL_RANK set, Lightning starts no processes of its own.
    os.environ.update(
        LOCAL_RANK=rank, MASTER_ADDR="127.0.0.1", MASTER_PORT="29511", GLOO_SOCKET_IFNAME="lo"
    )
    # Their mean is 2, 2.5, 1.5, 1.75. Neither process alone would have its drops at those steps.
    losses = {"0": {2: 2.0, 4: 1.0, 6: 2.0, 8: 3.0}, "1": {2: 2.0, 4: 4.0, 6: 1.0, 8: 0.5}}[rank]
    rate = schedule.Product.Params().Set(schedules=[falling(), on_plateau()])
    validated = Probe(params_of(rate, {"batch_size": 8}), "val_loss", losses)

    # Only the first process can see the history, which gets one drop after the first epoch.
    logdir = Path(folder, rank)

    class Evaluated(Probe):
        def on_train_epoch_end(self):
            if rank == "0" and self.current_epoch == 0:
                (logdir / "eval_dev").mkdir(parents=True)
                (logdir / "eval_dev" / "loss.history.txt").write_text("1 9.0\n2 9.0\n")

    moves = {
        "validated": moves_in_two_processes(validated, epochs=5),
        "from_file": moves_in_two_processes(Evaluated(params_of(from_file(logdir))), epochs=26),
    }
    # One write, so that the two processes' lines do not mix.
    sys.stdout.write(f"rates {json.dumps(moves)}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
