# Lingvo's WMT'14 English-German RNMT+ model (Chen et al. 2018).
version: 1
run:
  length: 4_000_000           # Lingvo's default max_steps
schedules:
  learning_rate:
    cls: Scaled
    factor: 1e-4
    schedule:
      cls: LinearRampupExponentialDecayScaledByNumSplit
      warmup: 500
      decay_start: 400_000
      decay_end: 1_200_000
      min: 0.5
      num_splits: 32          # assumed: 4 machines with 8 GPUs each
