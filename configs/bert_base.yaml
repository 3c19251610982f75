# Devlin et al. 2019, "BERT", appendix A.2.
version: 1
run:
  length: 1M
  batch_size: 256
schedules:
  learning_rate:
    cls: Phases
    phases:
      - {start: 0, to: 1e-4, length: 10k}
      - {to: 0}               # assumed: the linear decay ends on 0
