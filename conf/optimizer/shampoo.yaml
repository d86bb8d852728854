chain: [clip_norm, shampoo, weight_decay, lr]
lr: 3e-3
weight_decay: 0.01
search:
  lr: tag(log, interval(1e-4, 0.1))
  weight_decay: tag(log, interval(1e-4, 0.3))
