# @package _global_
# A step so small that the time outside the arithmetic decides.
defaults:
  - override /data: noise
  - override /model: mlp
  - override /scheduler: constant

data: {shape: [64]}
model: {hidden: [128, 128]}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 40000, batch_size: 64}
tracking: {experiment: bench}
