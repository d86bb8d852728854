# @package _global_
# One update and one batch of each evaluation: does it run at all?
trainer:
  steps: 1
  limit_batches: 1
tracking:
  experiment: debug
