# @package _global_
# Fashion-MNIST with two convolutions and two dense layers.
defaults:
  - override /data: fashion_mnist
  - override /model: cnn
  - override /scheduler: cosine

optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {epochs: 5, batch_size: 64}
