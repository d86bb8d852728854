chain: [clip_norm, weight_decay, momentum, lr]
lr: 0.03
search:
  lr: tag(log, interval(1e-3, 1.0))
  momentum: interval(0.5, 0.98)
