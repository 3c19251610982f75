# NVIDIA's BERT with LAMB (You et al. 2020): 7,038 steps at length 128, then 1,563 at 512.
# Assumed: each decay starts from the peak. Measured from the start of its stage instead, as
# (1 - step / 7038)^0.5, the first would drop by 15% where the warm-up ends.
version: 1
run:
  length: 8601
schedules:
  learning_rate:
    cls: Phases
    phases:
      - {start: 0, to: 6e-3, length: 2001}                  # 28.43% of 7,038
      - {to: 0, until: 7038, shape: polynomial, power: 0.5}
      - {to: 4e-3, length: 201}                             # 12.8% of 1,563
      - {to: 0, shape: polynomial, power: 0.5}
optimizer:                    # assumed, but for its name
  name: lamb
  weight_decay: 0.01
  exclude: ["(?i)layer_?norm", bias]
  clip_norm: 1
