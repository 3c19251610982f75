# Bengio et al. 2015, "Scheduled Sampling": the chance of feeding the true token
# at update i is k / (k + exp(i / k)).
version: 1
run:
  length: 20_000              # assumed
schedules:
  sampling_probability:
    cls: InverseSigmoid
    k: 1000                   # assumed: the paper tunes it for each task
