# What examples/plain_loop.py is meant to do.
version: 1
run: {length: 20k}
schedules:
  learning_rate: {cls: WarmupStableDecay, peak: 1e-3, warmup: 2k, decay: 18k}
