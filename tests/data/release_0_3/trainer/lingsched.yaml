version: 1
run:
  length: 8
  batch_size: 4
  steps_per_epoch: 8
schedules:
  learning_rate:
    cls: LinearSchedule
    start: [0, 2]
    limit: [100%, 0]
optimizer:
  name: sgd
  clip_norm: 0
