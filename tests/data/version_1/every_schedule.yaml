version: 1
schedules:
  s0:
    cls: Constant
    value: 0.0003
  s1:
    cls: ConstantOne
  s2:
    cls: PiecewiseConstantSchedule
    boundaries: []
    values: [2]
  s3:
    cls: PiecewiseConstantSchedule
    boundaries: [10, 10, 16777217]
    values: [1, 7, -0.5, 1e-07]
  s4:
    cls: PiecewiseConstantSchedule
    boundaries: [0.0, 7.5, 480.0, 5467.5, 30720.0, 117187.5, 349920.0, 882367.5, 1966080.0, 
          3985807.5, 7500000.0, 13286707.5, 22394880.0, 36201067.5, 56471520.0, 85429687.5, 
          125829120.0, 181031767.5, 255091680.0, 352844107.5, 480000000.0, 643245907.5, 850349280.0, 
          1110269167.5, 1433272320.0, 1831054687.5, 2316868320.0, 2905653667.5, 3614177280.0, 
          4461174907.5]
    values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 
          24, 25, 26, 27, 28, 29, 30]
  s5:
    cls: PolynomialSchedule
    power: 0.5
    start: [100, 0]
    limit: [70000, 2]
  s6:
    cls: PolynomialSchedule
    power: 7
    limit: [3000000000.0, 0]
    origin: limit
  s7:
    cls: PolynomialSchedule
    power: 0.05
    limit: [10000000.0, 0]
  s8:
    cls: PolynomialSchedule
    power: 0
    start: [5, 1]
    limit: [9, 3]
  s9:
    cls: LinearSchedule
    start: [10.25, 0.001]
    limit: [999.75, 0]
  s10:
    cls: LinearSchedule
    start: [-1000, 0]
    limit: [2000000000.0, 1]
  s11:
    cls: ExponentialSchedule
    start: [50, 10]
    limit: [100000000.0, 1e-11]
  s12:
    cls: ContinuousSchedule
    initial_value: 2
    start_step: 100000000
    half_life_steps: 77
    min: 1e-09
  s13:
    cls: ContinuousSchedule
    start_step: 10.5
    half_life_steps: 1000
    min: 0
  s14:
    cls: LinearRampupDecaySchedule
    peak: 2000
    end: 1000000000
  s15:
    cls: LinearRampupDecaySchedule
    peak: 0
    end: 10
  s16:
    cls: AnnealingSchedule
    init: 5
    lower_bound: 1e-11
    factor: 0.99999
  s17:
    cls: StepwiseExponentialSchedule
    decay: 0.9999
    num_steps_per_decay: 9973
  s18:
    cls: StepwiseExponentialSchedule
    decay: 0.99999
    num_steps_per_decay: 1251.1396484375
  s19:
    cls: StepwiseExponentialSchedule
    decay: 0
    num_steps_per_decay: 3
  s20:
    cls: TransformerSchedule
    warmup_steps: 400
  s21:
    cls: TransformerSchedule
    warmup_steps: 0
  s22:
    cls: TransformerSchedule
    warmup_steps: 400
    decay_end: 9000
    decay_factor: -0.4
    start_step: 50
    cyclical_step: 10007
  s23:
    cls: TransformerMLPerfSchedule
    warmup_init_fraction: 0.3
  s24:
    cls: TransformerScheduleNoWarmUp
    decay_end: 1000000
    worker_replicas: 4
  s25:
    cls: LinearRampupExponentialDecayScaledByNumSplitSchedule
    num_splits: 3
    max: 2.5
  s26:
    cls: LinearRampupExponentialDecay
    decay_start: 0
    decay_end: 0
  s27:
    cls: LinearRampupExponentialDecay
    warmup: 46.92
    decay_start: 93.84
    decay_end: 297.17
  s28:
    cls: LinearRampupSqrtDecay
    peak: 0.0003
  s29:
    cls: LinearRampupSqrtDecayByBatchSizeAndReplicas
    batch_size: 96
    num_replicas: 7
  s30:
    cls: LinearRampupPiecewiseConstantSchedule
    num_splits: 4
    boundaries: [50, 110, 210]
    lrs: [1, 2, 0.1]
  s31:
    cls: LinearRampupCosineSchedule
    num_splits: 2
    warmup_steps: 1001
    total_steps: 90001
  s32:
    cls: LinearRampupCosineSchedule
    final_value: 0.1
    total_steps: 1000
    cyclical: true
  s33:
    cls: CosineSchedule
    total_steps: 5000000000
  s34:
    cls: CosineSchedule
    initial_value: 2
    total_steps: 1000
    cyclical: true
    half_cycle: false
  s35:
    cls: CosineSchedule
    total_steps: 3906.25
    cyclical: true
  s36:
    cls: EmaDecaySchedule
  s37:
    cls: SqrtDecay
    warmup_steps: 3
    multiplier: 2
    offset: 1000000000
  s38:
    cls: SqrtDecayToZero
    warmup_steps: 100
    final_steps: 1000000000
  s39:
    cls: InverseSigmoid
    k: 1000
  s40:
    cls: CombinedMinimumSchedule
    schedules:
      - {cls: TransformerSchedule, warmup_steps: 400}
      - {cls: LinearSchedule, start: [0, 0], limit: [900, 0.002]}
      - {cls: CosineSchedule, total_steps: 100000}
  s41:
    cls: PiecewiseSchedule
    boundaries: [20000, 3000000000]
    schedules:
      - {cls: TransformerSchedule, warmup_steps: 400}
      - {cls: CosineSchedule, total_steps: 40000}
      - {cls: TransformerSchedule, warmup_steps: 400}
  s42:
    cls: PiecewiseSchedule
    boundaries: [10.5, 1000000000]
    schedules:
      - {cls: TransformerSchedule, warmup_steps: 400}
      - {cls: LinearSchedule, start: [-5, 1], limit: [50, 2]}
      - {cls: TransformerSchedule, warmup_steps: 400}
  s43:
    cls: PiecewiseSchedule
    boundaries: [100, 200, 300, 400, 500, 600, 700, 800, 900, 1000, 1100, 1200, 1300, 1400, 1500, 
          1600, 1700, 1800, 1900, 2000, 2100, 2200, 2300, 2400, 2500, 2600, 2700, 2800, 2900, 3000]
    schedules:
      - {cls: Constant, value: 0}
      - {cls: CosineSchedule, initial_value: 0.5, final_value: 0.01, total_steps: 90}
      - cls: CosineSchedule
        initial_value: 0.3333333333333333
        final_value: 0.01
        total_steps: 90
      - {cls: CosineSchedule, initial_value: 0.25, final_value: 0.01, total_steps: 90}
      - {cls: Constant, value: 4}
      - cls: CosineSchedule
        initial_value: 0.16666666666666666
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.14285714285714285
        final_value: 0.01
        total_steps: 90
      - {cls: CosineSchedule, initial_value: 0.125, final_value: 0.01, total_steps: 90}
      - {cls: Constant, value: 8}
      - {cls: CosineSchedule, initial_value: 0.1, final_value: 0.01, total_steps: 90}
      - cls: CosineSchedule
        initial_value: 0.09090909090909091
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.08333333333333333
        final_value: 0.01
        total_steps: 90
      - {cls: Constant, value: 12}
      - cls: CosineSchedule
        initial_value: 0.07142857142857142
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.06666666666666667
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.0625
        final_value: 0.01
        total_steps: 90
      - {cls: Constant, value: 16}
      - cls: CosineSchedule
        initial_value: 0.05555555555555555
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.05263157894736842
        final_value: 0.01
        total_steps: 90
      - {cls: CosineSchedule, initial_value: 0.05, final_value: 0.01, total_steps: 90}
      - {cls: Constant, value: 20}
      - cls: CosineSchedule
        initial_value: 0.045454545454545456
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.043478260869565216
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.041666666666666664
        final_value: 0.01
        total_steps: 90
      - {cls: Constant, value: 24}
      - cls: CosineSchedule
        initial_value: 0.038461538461538464
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.037037037037037035
        final_value: 0.01
        total_steps: 90
      - cls: CosineSchedule
        initial_value: 0.03571428571428571
        final_value: 0.01
        total_steps: 90
      - {cls: Constant, value: 28}
      - cls: CosineSchedule
        initial_value: 0.03333333333333333
        final_value: 0.01
        total_steps: 90
      - {cls: TransformerSchedule, warmup_steps: 400}
  s44:
    cls: CycleSchedule
    schedules:
      - {cls: CosineSchedule, total_steps: 10000}
      - {cls: Constant, value: 9}
      - {cls: TransformerSchedule, warmup_steps: 400}
    steps: [30, 0, 7]
  s45:
    cls: CycleSchedule
    schedules:
      - {cls: CosineSchedule, total_steps: 40}
      - {cls: TransformerSchedule, warmup_steps: 400}
    steps: [30.5, 7]
    pass_absolute_step: false
  s46:
    cls: CycleSchedule
    schedules:
      - {cls: Constant}
      - {cls: Constant, value: 2}
    steps: [10, 5000000000]
  s47:
    cls: Scaled
    schedule:
      cls: TransformerSchedule
      warmup_steps: 400
    factor: 3
  s48:
    cls: CombinedMaximum
    schedules:
      - {cls: CosineSchedule, total_steps: 100000}
      - {cls: Constant, value: 0.1}
      - {cls: TransformerSchedule, warmup_steps: 400}
  s49:
    cls: Product
    schedules:
      - {cls: LinearSchedule, start: [0, 0], limit: [900, 2]}
      - {cls: CosineSchedule, total_steps: 1000000000}
  s50:
    cls: Sum
    schedules:
      - {cls: TransformerSchedule, warmup_steps: 400}
      - {cls: CosineSchedule, total_steps: 10000}
      - {cls: Constant, value: 1e-09}
  s51:
    cls: Interpolated
    points: [[5, 0], [10.5, 1], [10.5, 2], [3000000000.0, 0]]
  s52:
    cls: Interpolated
    points: [[1, 1.0], [7, 0.5], [49, 0.3333333333333333], [343, 1.0], [2401, 0.5], [16807, 
              0.3333333333333333], [117649, 1.0], [823543, 0.5], [5764801, 0.3333333333333333], [
              40353607, 1.0], [282475249, 0.5]]
    shape: exponential
  s53:
    cls: WarmupCosineDecay
    peak: 0.0003
    warmup: 2000
    length: 4000000000
  s54:
    cls: WarmupCosineDecay
    peak: 1
    warmup: 2.5
    final: 0.2
    length: 99
    start: 0.1
  s55:
    cls: WarmupStableDecay
    peak: 2
    warmup: 9
    length: 1000000000
    decay: 10000000
    shape: one_minus_sqrt
  s56:
    cls: WarmupStableDecay
    peak: 2
    length: 500
    decay: 500
    shape: cosine
    power: 3
  s57:
    cls: CosineRestarts
    peak: 0.05
    period: 3906.25
    growth: 2
  s58:
    cls: CosineRestarts
    peak: 1
    period: 100
    final: 0.1
    growth: 1.5
    decay: 0.7
  s59:
    cls: CosineRestarts
    peak: 1
    period: 1251.1396484375
  s60:
    cls: CosineRestarts
    peak: 1
    period: 1000000
    decay: 0.99
  s61:
    cls: Triangular
    high: 1
    up: 2000
  s62:
    cls: Triangular
    low: 1
    high: 0
    up: 100.25
    shape: cosine
  s63:
    cls: StretchedPolynomial
    initial: 2
    final: 1e-09
    period: 1000
    power: 0.5
  s64:
    cls: Triangular
    low: 0.95
    high: 0
    up: 390.625
    down: 100.5
  s65:
    cls: Triangular
    low: 0.001
    high: 0.006
    up: 500
    down: 0
    decay: 0.5
  s66:
    cls: ExponentialDecay
    initial: 0.1
    every: 10000000
    begin: 1000000000
    rate: 0.96
  s67:
    cls: ExponentialDecay
    every: 781.25
    begin: 50
    staircase: true
    rate: 0.9
    final: 1e-09
  s68:
    cls: ExponentialDecay
    initial: 1e-08
    every: 100
    rate: 1.1
    final: 10
  s69:
    cls: InverseTimeDecay
    initial: 0.1
    every: 1000
    rate: 0.5
    power: 0.75
  s70:
    cls: InverseTimeDecay
    every: 7
    begin: 3
    staircase: true
    rate: 2
  s71:
    cls: Phases
    phases:
      - {start: 0, to: 2, length: 100}
      - {length: 50}
      - {length: 8850, shape: inverse_sqrt}
      - {to: 0.01, length: 100000, shape: exponential}
      - {start: 1, to: 0.5, length: 0}
      - {to: 0.1, length: 777, shape: inverse_sqrt}
      - {to: 0, length: 10000000, shape: polynomial, power: 2}
      - {to: 1, length: 100000000, shape: cosine}
      - {to: 0, length: 3000000000, shape: one_minus_sqrt}
  s72:
    cls: Phases
    phases:
      - {start: 1, length: 10}
      - {shape: inverse_sqrt}
  s73:
    cls: Branch
    schedule:
      cls: TransformerSchedule
      warmup_steps: 400
    at: 1000000000
    phases:
      - {to: 0, length: 1000}
  s74:
    cls: DevBasedSchedule
    window: 5
  s75:
    cls: jax.LinearRampupExponentialDecay
    warmup: 10
    decay_start: 10
    decay_end: 5000
    max: 3
  s76:
    cls: jax.LinearRampupPiecewiseConstant
    boundaries: [100, 200]
    values: [0.1, 0.5]
