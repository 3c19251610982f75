# Goyal et al. 2017, "Accurate, Large Minibatch SGD", sections 2.2 and 5.1.
version: 1
run:
  length: 90 epochs
  examples_per_epoch: 1_281_167   # not checked against the paper
  batch_size: 8192                # not checked against the paper
schedules:
  learning_rate:
    cls: Phases
    phases:
      - {start: 0.1, to: 3.2, length: 5 epochs}   # 3.2 is 0.1 * batch_size / 256
      - {until: 30 epochs}
      - {start: 0.32, until: 60 epochs}
      - {start: 0.032, until: 80 epochs}
      - {start: 0.0032}
