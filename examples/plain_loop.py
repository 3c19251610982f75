"""A PyTorch loop that knows nothing of lingsched, and has a bug: python examples/plain_loop.py.

It is meant to follow examples/plain_loop.yaml, but steps its scheduler for each accumulated batch.
"""

import time

import torch

UPDATES, WARMUP, ACCUMULATE = 20_000, 2000, 4

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scheduler = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda step: min(step / WARMUP, max(UPDATES - step, 0) / (UPDATES - WARMUP))
)
for batch in range(1, UPDATES * ACCUMULATE + 1):
    model(torch.randn(4, 8)).square().mean().backward()
    time.sleep(0.005)  # In place of a real model's work.
    if batch % ACCUMULATE == 1:
        optimizer.step()
        optimizer.zero_grad()
    scheduler.step()
