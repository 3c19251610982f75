"""Pre-trains a tiny language model on Python's own source: python examples/pretrain.py PLAN.

Under `torchrun`, it shards the model with FSDP2. docs/pretraining.md goes through it.
"""

import argparse
import os
import warnings
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import lingsched
from lingsched.adapters.torch import optimizer as build_optimizer

VOCABULARY, WIDTH = 128, 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("plan")
parser.add_argument("--load", metavar="FOLDER", help="the checkpoint to resume from")
parser.add_argument("--save", metavar="FOLDER", help="where to save a checkpoint at the end")
parser.add_argument("--stop", type=int, metavar="STEP", help="end at this step")
parser.add_argument("--init-method", default="env://", help="how the processes find each other")
args = parser.parse_args()
warnings.filterwarnings("ignore", "torch.distributed is disabled")  # One process is intended.

plan = lingsched.load(args.plan).Instantiate()
if plan.total_steps is None or not isinstance(plan.run.params.tokens_per_example, int):
    parser.error("the plan needs run.length, and a number as run.tokens_per_example")
context: int = plan.run.params.tokens_per_example
rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)


class Model(nn.Module):
    """Two transformer blocks, between an embedding and a head."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, dropout=0, batch_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The mean cross-entropy of each next token."""
        mask = nn.Transformer.generate_square_subsequent_mask(context, device)
        hidden = self.embedding(tokens[:, :-1])
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).transpose(1, 2), tokens[:, 1:])


torch.manual_seed(0)
files = sorted(Path(os.__file__).parent.glob("*.py"))[:20]
text = torch.tensor(list(b"".join(file.read_bytes() for file in files))).clamp(max=VOCABULARY - 1)
examples = text.unfold(0, context + 1, context)
examples = examples[torch.randperm(len(examples))]

model = Model().to(device)
if world_size > 1:
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, args.init_method, rank=rank, world_size=world_size)
    for module in [*model.blocks, model]:
        fully_shard(module)
optimizer, scheduler = build_optimizer(plan, model.named_parameters())


def state() -> dict[str, object]:
    """The checkpoint. The optimizer's state has the step and the plan."""
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments}


if args.load:
    saved = state()
    checkpoint.load(saved, checkpoint_id=args.load)
    set_state_dict(
        model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
    )

start, end = scheduler.last_epoch, args.stop or plan.total_steps
for step in range(start, end):
    # The plan says where in the data each update is, whatever the batch sizes have been.
    first = int(plan.run.consumed(step, "examples"))
    batch = examples[first : first + int(plan.run.batch_size_at(step))]
    loss = model(batch[rank::world_size].to(device))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

if args.save:
    checkpoint.save(state(), checkpoint_id=args.save)
if rank == 0:
    tokens = plan.run.consumed(end, "tokens")
    print(f"steps {start} to {end}: {int(tokens):,} tokens, loss {loss.item():.2f}")
if world_size > 1:
    distributed.destroy_process_group()
