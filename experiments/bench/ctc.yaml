# @package _global_
# 1-D convolutions under CTC, on lines of digits.
defaults:
  - override /data: digit_lines
  - override /model: cnn_1d
  - override /scheduler: constant

data: {val_examples: 0, test_examples: 0}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 2000, batch_size: 64}
tracking: {experiment: bench}
