# @package _global_
# A small decoder with N(0, 1) weights learns five prompts by heart, by line search alone.
# train/batch_loss is in nats, summed over the five.
defaults:
  - override /data: reverse
  - override /model: transformer
  - override /optimizer: line_search

data:
  lengths: [0, 0, 0, 1, 1]
  examples: 5
  val_examples: 0
  test_examples: 0
  split_seed: 1   # how fast it learns depends on the prompts; those of seed 0 are hard
model: {width: 32, layers: 2, heads: 3, head_size: 12, hidden: 48, init_std: 1.0}
loss: {reduction: sum}
backend: {dtype: float64}
trainer: {steps: 1000, batch_size: 5, shuffle: false, log_every: 1, eval_every: 50}
