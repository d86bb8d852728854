chain: [clip_norm, weight_decay, adadelta, lr]
lr: 1.0
search:
  lr: tag(log, interval(0.03, 30.0))
