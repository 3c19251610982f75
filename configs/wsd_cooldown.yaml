# Hägele et al. 2024, "Scaling Laws and Compute-Optimal Training Beyond Fixed Training
# Durations": a constant rate, and a 1 - sqrt(x) cooldown over the last 20%.
version: 1
run:
  length: 50k                 # assumed: the paper tries many
schedules:
  learning_rate:
    cls: WarmupStableDecay
    peak: 1e-3                # assumed
    warmup: 300               # assumed
    decay: 20%
    shape: one_minus_sqrt
