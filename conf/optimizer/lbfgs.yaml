# For the whole training set in one batch. A line search finds each step's length.
chain: [lbfgs, lr, wolfe]
lr: 1.0
search:
  lbfgs.memory_size: tag(log, int(interval(3, 50)))
