# Smith 2018, "A Disciplined Approach to Neural Network Hyper-Parameters", sections 4.1 and 4.3.
# Assumed: the length, the rates and the shares, which the paper sets anew for each network.
version: 1
run:
  length: 10k
schedules:
  learning_rate:
    cls: Interpolated
    points: [[0, 0.1], [45%, 1.0], [90%, 0.1], [100%, 1e-3]]
  momentum:                   # not checked against the paper
    cls: Interpolated
    points: [[0, 0.95], [45%, 0.85], [90%, 0.95]]
optimizer:
  name: sgd
