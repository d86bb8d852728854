# Each step's length follows from its batch's loss and gradient.
chain: [clip_norm, weight_decay, lr, polyak]
lr: 1.0
search:
  polyak.max_learning_rate: tag(log, interval(0.03, 10.0))
