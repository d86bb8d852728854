# @package _global_
# The decoder: 4 layers of width 128.
defaults:
  - override /data: random_text
  - override /model: transformer
  - override /scheduler: constant

model: {width: 128, layers: 4, heads: 4, head_size: 32, hidden: 512}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 500, batch_size: 12}
tracking: {experiment: bench}
