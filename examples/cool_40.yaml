version: 1
run: {length: 12k, batch_size: 256}
schedules:
  learning_rate: {cls: WarmupStableDecay, peak: 0.01, warmup: 100, decay: 40%}
optimizer: {name: adamw, weight_decay: 0.01}
