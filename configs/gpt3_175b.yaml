# Brown et al. 2020, "Language Models are Few-Shot Learners", table 2.1 and appendix B.
# Tokens place the ends of each ramp, and a ramp advances in steps. The batch grows during the
# cosine, so the rate falls earlier, per token, than a cosine that advances in tokens.
version: 1
run:
  length: 300B tokens         # not checked against the paper
  batch_size: 3.2M tokens     # not checked against the paper
  batch_ramp:
    start: 32k tokens
    increment: 32k tokens     # assumed: the paper says only that the climb is linear
    over: 12B tokens          # assumed: 4B to 12B, by the size of the model
schedules:
  learning_rate:
    cls: WarmupCosineDecay
    peak: 6e-5
    warmup: 375M tokens
    final: 6e-6
    length: 260B tokens
