chain: [clip_norm, weight_decay, trust_ratio, lr, momentum]
lr: 3.0
trust_ratio: {trust_coefficient: 1e-3}
search:
  lr: tag(log, interval(0.1, 100.0))
