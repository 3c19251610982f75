version: 1
run:
  length: 2 epochs
  batch_size: 4
  examples_per_epoch: 32
schedules:
  learning_rate:
    cls: Product
    schedules:
      - {cls: LinearSchedule, start: [0, 0], limit: [50%, 1]}
      - {cls: DevBasedSchedule, window: 2}
optimizer:
  name: sgd
accept: [jump]
