# An example: each part counts its steps from its own boundary.
version: 1
run:
  length: 120_000
schedules:
  learning_rate:
    cls: Piecewise
    boundaries: [8000]
    schedules:
      - {cls: Linear, start: [0, 0], limit: [8000, 1e-3]}
      - {cls: Cosine, initial_value: 1e-3, final_value: 1e-4, total_steps: 112_000}
