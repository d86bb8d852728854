# Validates and tests with its averaged weights.
chain: [clip_norm, adam, weight_decay, lr, ema]
lr: 3e-3
weight_decay: 0.01
ema: 0.99
search:
  lr: tag(log, interval(1e-4, 0.1))
  weight_decay: tag(log, interval(1e-4, 0.3))
  ema: interval(0.9, 0.999)
