# An example: warm-up, a flat part, and geometric decay to 1% of the peak.
version: 1
run:
  length: 100_000
schedules:
  learning_rate:
    cls: Scaled
    factor: 1e-3
    schedule: {cls: LinearRampupExponentialDecay, warmup: 3000, decay_start: 40_000, decay_end: 100_000}
