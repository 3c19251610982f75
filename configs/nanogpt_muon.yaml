# KellerJordan/modded-nanogpt, records/track_1_short/2024-11-03_UntieEmbed: Muon for the matrices
# of the blocks, and Adam for the embedding and the head.
# The patterns assume that model's names: transformer.wte.weight, transformer.h.0.mlp.c_fc.weight
# and lm_head.weight. Its blocks hold only matrices, with no biases or gains, which muon refuses.
version: 1
run:
  length: 4578
  batch_size: 512
  tokens_per_example: 1024
schedules:
  learning_rate: {cls: WarmupStableDecay, peak: 0.002, decay: 1308}
  muon_lr: {cls: WarmupStableDecay, peak: 0.02, decay: 1308}
optimizer:
  name: adamw                 # with no weight decay, the record's Adam
  beta2: 0.95
  groups:
    - {match: transformer/wte/, lr_scale: 150}        # a rate of 0.3
    - {match: transformer/h/, name: muon, learning_rate: muon_lr}
