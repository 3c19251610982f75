# The plan of the scripts in examples/: a warm-up, times a decay when the dev loss stalls.
version: 1
run:
  length: 20 epochs
  steps_per_epoch: 24
  batch_size: 64
schedules:
  learning_rate:
    cls: Product
    schedules:
      - {cls: Phases, phases: [{start: 0, to: 0.02, length: 2 epochs}]}
      - {cls: DevBased, window: 3 epochs, tolerance: 0.01}
optimizer:
  name: lamb
  weight_decay: 0.01
  exclude: [bias]
  clip_norm: 5
