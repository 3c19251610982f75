# Loshchilov and Hutter 2017, "SGDR: Stochastic Gradient Descent with Warm Restarts", section 4.
version: 1
run:
  length: 200 epochs
  examples_per_epoch: 50k     # CIFAR
  batch_size: 128             # not checked against the paper
schedules:
  learning_rate:
    cls: CosineRestarts
    peak: 0.05
    period: 10 epochs
    growth: 2
