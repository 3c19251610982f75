# Touvron et al. 2023, "Llama 2", section 2.2: a cosine to 10% of the peak.
version: 1
run:
  length: 2T tokens           # not checked against the paper
  batch_size: 1024            # assumed: the paper's 4M tokens are 1024 x 4096
  tokens_per_example: 4096
schedules:
  learning_rate:
    cls: WarmupCosineDecay
    peak: 3e-4
    warmup: 2000
    final: 3e-5
optimizer:                    # not checked against the paper
  name: adamw
  beta2: 0.95
  epsilon: 1e-5
  weight_decay: 0.1
  clip_norm: 1
