chain: [clip_norm, yogi, weight_decay, lr]
lr: 1e-2
search:
  lr: tag(log, interval(3e-4, 0.3))
