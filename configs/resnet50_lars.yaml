# The ResNet-50 of tensorflow/tpu with LARS (You et al. 2017), for batches of up to 16k.
version: 1
run:
  length: 90 epochs               # assumed
  examples_per_epoch: 1_281_167
  batch_size: 16384
schedules:
  learning_rate:
    cls: Phases
    phases:
      - {start: 0, to: 25, length: 5 epochs}
      - {to: 0, shape: polynomial, power: 2}      # assumed: it ends on 0
optimizer:                        # assumed, but for its name
  name: lars
  weight_decay: 1e-4
  exclude: [batch_norm, bias]
