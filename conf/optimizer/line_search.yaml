# Gradient descent with each step's length searched on its batch, starting from lr.
chain: [clip_norm, weight_decay, lr, line_search]
lr: 0.01
search:
  lr: tag(log, interval(1e-3, 0.1))
