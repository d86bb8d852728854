# @package _global_
# The same decoder, with a context of 512.
defaults:
  - override /data: random_text
  - override /model: transformer
  - override /scheduler: constant

data: {examples: 512, context: 512}
model: {width: 128, layers: 4, heads: 4, head_size: 32, hidden: 512}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 160, batch_size: 4}
tracking: {experiment: bench}
