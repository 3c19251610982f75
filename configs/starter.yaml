# A learning-rate plan. To see it, run `lingsched show` on this file, and then `lingsched check`.
version: 1
run:
  length: 10k                 # updates. A Trainer or Lightning supplies this, if you remove `run`.
  # To write lengths such as `2B tokens` or `3 epochs`, give these too:
  # batch_size: 256
  # tokens_per_example: 2048
  # examples_per_epoch: 50k
schedules:
  learning_rate:
    cls: WarmupStableDecay    # `lingsched list` has the others
    peak: 3e-4                # the setting to tune
    warmup: 2%
    # A linear cooldown to 0 over the last 40%. In the runs of Schaipp et al. 2025, on one language
    # model of 124M, that ended 0.003 above the best loss, and a cosine to 10% ended 0.032 above it.
    decay: 40%
optimizer:
  name: adamw
  weight_decay: 0.1
  clip_norm: 1
  groups:
    - {ndim: 0, weight_decay: 0, optional: true}  # such as a learned temperature
    # Biases and norms. In Keras and Flax, those of attention or of stacked layers have more axes.
    - {ndim: 1, weight_decay: 0, optional: true}
    - {match: '(^|/)(bias|scale|gamma|beta)$', weight_decay: 0, optional: true}
