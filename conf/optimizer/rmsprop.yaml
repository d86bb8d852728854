chain: [clip_norm, weight_decay, rms, momentum, lr]
lr: 3e-3
momentum: 0.0
search:
  lr: tag(log, interval(1e-4, 0.1))
