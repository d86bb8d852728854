# @package _global_
# An LSTM of 128 over 64 steps.
defaults:
  - override /data: noise
  - override /model: sequential
  - override /scheduler: constant

data: {examples: 4096, shape: [64, 32]}
model:
  layers: [{lstm: 128}, last_step, linear]
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 1000, batch_size: 64}
tracking: {experiment: bench}
