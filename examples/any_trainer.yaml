# A plan with no `run`: it takes the length, the epoch and the batch size from a trainer.
version: 1
schedules:
  learning_rate: {cls: WarmupCosineDecay, peak: 0.01, warmup: 10%}
optimizer:
  name: adamw
  weight_decay: 0.01
  exclude: bias
