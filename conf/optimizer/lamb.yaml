chain: [clip_norm, adam, weight_decay, trust_ratio, lr]
lr: 1e-2
weight_decay: 0.01
adam: {eps: 1e-6}
search:
  lr: tag(log, interval(3e-4, 0.3))
  weight_decay: tag(log, interval(1e-4, 0.3))
