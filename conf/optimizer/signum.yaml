chain: [clip_norm, signum, weight_decay, lr]
lr: 5e-4
search:
  lr: tag(log, interval(1e-5, 1e-2))
