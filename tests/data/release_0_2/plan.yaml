version: 1
run:
  length: 9
  batch_size:
    - {size: 4, until: 4}
    - {size: 8}
schedules:
  learning_rate:
    cls: Branch
    schedule:
      cls: Product
      schedules:
        - {cls: LinearSchedule, start: [0, 0], limit: [50%, 1]}
        - {cls: DevBasedSchedule, window: 2}
    original_run:
      length: 16
      batch_size: 4
    at: 4
    phases:
      - {to: 0}
  slow:
    cls: Branch
    schedule:
      cls: LinearSchedule
      start: [0, 0]
      limit: [50%, 1]
    original_length: 16
    at: 2
    delay: 3
  held:
    cls: Held
    schedule:
      cls: LinearSchedule
      start: [0, 0]
      limit: [50%, 1]
    every: 3
  paced:
    cls: Paced
    schedule:
      cls: LinearSchedule
      start: [0, 0]
      limit: [50%, 1]
    unit: examples
  spliced:
    cls: Spliced
    boundaries: [3]
    schedules:
      - {cls: Constant}
      - {cls: LinearSchedule, start: [0, 0], limit: [50%, 1]}
  log:
    cls: Logarithmic
    start: [1, 0]
    limit: [16, 1]
optimizer:
  name: sgd
  groups:
    - {match: matrix, name: muon, learning_rate: slow}
    - {match: "layer(\\d)", lr_scale: 0.1, layer_decay: 0.5, name: adamw}
roles:
  held: probability
