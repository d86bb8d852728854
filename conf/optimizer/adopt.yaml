chain: [clip_norm, adopt, weight_decay, lr]
lr: 3e-3
search:
  lr: tag(log, interval(1e-4, 0.1))
