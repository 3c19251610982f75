# Vaswani et al. 2017, "Attention Is All You Need", section 5.3:
# d^-0.5 * min(n^-0.5, n * 4000^-1.5), with n counted from 1.
version: 1
run:
  length: 100_000             # not checked against the paper
schedules:
  learning_rate:
    cls: Transformer
    warmup_steps: 4000
    model_dim: 512            # not checked against the paper
