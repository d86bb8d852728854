# @package _global_
# The usual perceptron for 28×28 images.
defaults:
  - override /data: noise
  - override /model: mlp
  - override /scheduler: constant

data: {shape: [784]}
model: {hidden: [512, 256]}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 6000, batch_size: 128}
tracking: {experiment: bench}
