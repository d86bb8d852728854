# Estimates its own rate, which lr multiplies.
chain: [clip_norm, prodigy, weight_decay, lr]
lr: 1.0
search:
  lr: tag(log, interval(0.1, 10.0))
