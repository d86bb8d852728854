chain: [clip_norm, lion, weight_decay, lr]
lr: 5e-4
weight_decay: 1e-3
search:
  lr: tag(log, interval(1e-5, 1e-2))
  weight_decay: tag(log, interval(1e-4, 3.0))
