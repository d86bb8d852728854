# @package _global_
# TabM with 16 members and 4 layers of 144, on 10 embedded numbers.
defaults:
  - override /data: friedman
  - override /model: tabm
  - override /scheduler: constant

data: {examples: 4096, val_fraction: 0, test_fraction: 0}
model: {hidden: [144, 144, 144, 144], embedding: 8, bins: 52, dropout: 0}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {steps: 800, batch_size: 256}
tracking: {experiment: bench}
