# An example: the least of a warm-up, an inverse square root and a final descent.
version: 1
run:
  length: 100_000
schedules:
  learning_rate:
    cls: CombinedMinimum
    schedules:
      - {cls: Linear, start: [0, 0], limit: [10_000, 0.01]}
      - {cls: SqrtDecay, warmup_steps: 10_000}
      - {cls: Linear, start: [50_000, 0.01], limit: [100_000, 0]}
