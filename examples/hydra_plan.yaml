# A Hydra config with a plan at train.plan. Hydra resolves the ${...}.
model:
  width: 256
train:
  steps: 1000
  plan:
    run:
      length: ${train.steps}
    schedules:
      learning_rate:
        cls: WarmupCosineDecay
        peak: 3e-4
        warmup: 10%
