chain: [clip_norm, weight_decay, rss, lr]
lr: 0.03
search:
  lr: tag(log, interval(1e-3, 1.0))
