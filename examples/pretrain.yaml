# A language model's pre-training at toy size, for examples/pretrain.py and docs/pretraining.md.
version: 1
run:
  length: 100k tokens
  tokens_per_example: 32
  batch_size: 32
  batch_ramp: {start: 8, increment: 8, over: 12k tokens}
schedules:
  learning_rate: {cls: WarmupStableDecay, peak: 3e-3, warmup: 5k tokens, decay: 40k tokens}
optimizer:
  name: adamw
  beta2: 0.95
  weight_decay: 0.1
  clip_norm: 1
  groups:
    - {ndim: 1, weight_decay: 0}                          # biases and norms
    - {match: blocks/, ndim: 2, name: muon, lr_scale: 5}  # not the embedding or the head
