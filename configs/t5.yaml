# Raffel et al. 2020, "Exploring the Limits of Transfer Learning", section 3.1.2:
# 1 / sqrt(max(n, 10^4)).
version: 1
run:
  length: 524_288             # not checked against the paper
schedules:
  learning_rate:
    cls: SqrtDecay
    warmup_steps: 10k
