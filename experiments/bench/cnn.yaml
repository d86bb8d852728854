# @package _global_
# Two convolutions with pooling, for 28×28 images.
defaults:
  - override /data: noise
  - override /model: cnn
  - override /scheduler: constant

data: {shape: [28, 28, 1]}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 1200, batch_size: 64}
tracking: {experiment: bench}
