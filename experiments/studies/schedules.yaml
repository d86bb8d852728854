# @package _global_
# toolkit compare experiment=studies/schedules
# A small transformer on a budget too short to master reversal, so that the schedule matters.
defaults:
  - override /data: reverse
  - override /model: transformer

data: {examples: 9600, val_examples: 250}
model: {width: 32, layers: 2, heads: 2}
trainer: {steps: 300, batch_size: 32, eval_every: 50, monitor: val/loss}
study:
  trials: 8
  seeds: 8
  candidates:
    scheduler: [constant, cosine, warmup_cosine, warmup_stable_decay]
  space:
    optimizer.lr: tag(log, interval(1e-3, 0.1))
    optimizer.weight_decay: null
