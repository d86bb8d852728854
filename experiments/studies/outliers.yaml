# @package _global_
# toolkit compare experiment=studies/outliers
# Does Huber's loss beat the squared error when a tenth of the training targets are far off?
defaults:
  - override /data: friedman

data: {outliers: 0.1}
study:
  candidates:
    loss: [mse, huber]
  space:
    loss.delta: tag(log, interval(0.03, 3.0))
