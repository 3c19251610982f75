"""Trains a tiny language model on Python's own source: python -m examples.train_text PLAN LOG.

It takes seconds on a CPU, so a forecast can be held against the run that it predicts.
"""

import argparse
import os
from pathlib import Path

import torch

import lingsched
from lingsched.adapters.torch import optimizer as build_optimizer

CONTEXT = 8
EVALUATE_EVERY = 50

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("plan")
parser.add_argument("log")
parser.add_argument("--set", action="append", default=[], metavar="PATH=VALUE")
args = parser.parse_args()
plan = lingsched.load(args.plan, args.set).Instantiate()
assert plan.total_steps is not None

torch.manual_seed(0)
files = sorted(Path(os.__file__).parent.glob("*.py"))
text = torch.tensor(list(b"".join(file.read_bytes() for file in files))).clamp(max=127)
# Each example is some bytes and the one after them.
examples = text.unfold(0, CONTEXT + 1, CONTEXT + 1)
examples = examples[torch.randperm(len(examples))]
held_out, training = examples[:10_000], examples[10_000:]

model = torch.nn.Sequential(
    torch.nn.Embedding(128, 16),
    torch.nn.Flatten(),
    torch.nn.Linear(16 * CONTEXT, 128),
    torch.nn.GELU(),
    torch.nn.Linear(128, 128),
)
optimizer, scheduler = build_optimizer(plan, model.named_parameters())


def loss(batch: torch.Tensor) -> torch.Tensor:
    """The mean cross-entropy of each example's last byte."""
    return torch.nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, -1])


with open(args.log, "w") as log:
    print("step,lr,val_loss", file=log)
    for step in range(1, plan.total_steps + 1):
        size = int(plan.run.batch_size_at(step - 1))
        loss(training[torch.randint(len(training), [size])]).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % EVALUATE_EVERY == 0:
            print(f"{step},{scheduler.get_last_lr()[0]:.6e},{loss(held_out):.4f}", file=log)
