# @package _global_
# Train and validate on the same three batches: the loss should come close to 0.
trainer:
  steps: 600
  limit_batches: 3
  overfit: true
  eval_every: 30
tracking:
  experiment: debug
