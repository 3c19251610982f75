# The plan of train_text.py. short_run.csv is the log of one such run.
version: 1
run: {length: 4k, batch_size: 256}
schedules:
  learning_rate: {cls: WarmupStableDecay, peak: 0.01, warmup: 100, decay: 20%}
optimizer: {name: adamw, weight_decay: 0.01}
