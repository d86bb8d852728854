# @package _global_
# Fashion-MNIST with a 784-512-256-10 perceptron.
defaults:
  - override /data: fashion_mnist
  - override /model: mlp
  - override /scheduler: cosine

model: {hidden: [512, 256]}
optimizer: {lr: 1e-3, clip_norm: 1.0}
trainer: {epochs: 10, batch_size: 128}
