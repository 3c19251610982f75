version: 1
run:
  length: 8
schedules:
  learning_rate:
    cls: LinearSchedule
    limit: [100%, 0]
optimizer:
  name: sgd
  momentum: 0.5
  groups:
    - {ndim: 2, lr_scale: 0.25}
    - {match: absent, optional: true}
