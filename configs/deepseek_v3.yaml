# DeepSeek-AI 2024, "DeepSeek-V3 Technical Report", section 4.2.
# The batch grows during the warm-up. Like every ramp, the warm-up advances in steps.
version: 1
run:
  length: 14.8T tokens
  tokens_per_example: 4096
  batch_size: 15360
  batch_ramp:                 # assumed: linear in tokens, 16 examples at a time
    {start: 3072, increment: 16, over: 469B tokens}
schedules:
  learning_rate:
    cls: Phases
    phases:
      - {start: 0, to: 2.2e-4, length: 2000}
      - {until: 10T tokens}
      - {to: 2.2e-5, length: 4.3T tokens, shape: cosine}
      - {length: 333B tokens}
      - {start: 7.3e-6}       # the last 167B tokens
