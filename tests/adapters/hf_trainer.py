"""A real `Trainer` whose weights show the rates applied.

Run as `python -m tests.adapters.hf_trainer RANK FOLDER`, it is one of two processes.
"""

import json
import os
import sys

import torch
import transformers

import lingsched
from lingsched.adapters.transformers import attach

# A warm-up over a quarter of the run, times a factor that halves after 4 steps with no new best.
RATE = {
    "cls": "Product",
    "schedules": [
        {"cls": "Linear", "start": [0, 0], "limit": ["25%", 1]},
        {"cls": "DevBased", "window": 4},
    ],
}
# With 16 updates, and an evaluation after every second, of which the first is the best.
RATES = [0, 0.25, 0.5, 0.75, 1, 1, *[0.5] * 4, *[0.25] * 4, 0.125, 0.125]


def plan_params(rate=RATE, run=None, **section):
    optimizer = {"name": "sgd", "clip_norm": 0, **section}
    return lingsched.Plan.Params().Set(
        run=run or {}, schedules={"learning_rate": rate}, optimizer=optimizer
    )


class Slope(torch.nn.Module):
    """Each weight's gradient is 1. The loss of an evaluation is the worse, the lower they are."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))
        self.embed = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))

    def forward(self, x, labels):
        total = (self.head + self.embed) * x.mean()
        return {"loss": total if self.training else -total, "logits": x}


class Moves(transformers.TrainerCallback):
    """Records how far each update moves each weight."""

    def __init__(self):
        self.head = []
        self.embed = []

    def on_step_begin(self, args, state, control, model, **kwargs):
        self._before = model.head.item(), model.embed.item()

    def on_step_end(self, args, state, control, model, **kwargs):
        self.head.append(self._before[0] - model.head.item())
        self.embed.append(self._before[1] - model.embed.item())


def examples(count):
    return [{"x": 1.0, "labels": 0}] * count


def new_trainer(folder, plan, trainer=None, **arguments):
    """A trainer of 2 epochs of 30 examples, 4 to an update, with the plan; and its `Moves`."""
    arguments = {
        "per_device_train_batch_size": 4,
        "num_train_epochs": 2,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_strategy": "no",
        "logging_steps": 1,
        **arguments,
    }
    args = transformers.TrainingArguments(
        str(folder), use_cpu=True, report_to=[], disable_tqdm=True, **arguments
    )
    moves = Moves()
    data = {"train_dataset": examples(30), "eval_dataset": examples(2), **(trainer or {})}
    built = transformers.Trainer(Slope(), args, callbacks=[moves], **data)
    attach(built, plan)
    return built, moves


def main(rank, folder):
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="7104", GLOO_SOCKET_IFNAME="lo")
    arguments = {"per_device_train_batch_size": 2, "ddp_backend": "gloo"}
    plan = plan_params(run={"batch_size": 4})
    trainer, whole = new_trainer(folder, plan, save_strategy="steps", save_steps=6, **arguments)
    trainer.train()
    trainer, resumed = new_trainer(folder, plan, **arguments)
    trainer.train(resume_from_checkpoint=f"{folder}/checkpoint-6")
    sys.stdout.write(f"\nrates {json.dumps([whole.head, resumed.head])}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
