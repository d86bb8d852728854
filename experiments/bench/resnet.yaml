# @package _global_
# A residual net with batch norm, for 32×32 colour images.
defaults:
  - override /data: noise
  - override /model: resnet
  - override /scheduler: constant

data: {examples: 2048, shape: [32, 32, 3]}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 300, batch_size: 64}
tracking: {experiment: bench}
