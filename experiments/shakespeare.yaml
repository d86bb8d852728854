# @package _global_
# Tiny Shakespeare (collected by Andrej Karpathy), by character. data.path names a local copy.
defaults:
  - override /data: text
  - override /model: transformer
  - override /scheduler: warmup_cosine

data:
  url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
  sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
  context: 64
  stride: 29
model: {width: 128, layers: 4, heads: 4, head_size: 32, hidden: 512}
optimizer: {lr: 1e-3, adam: {b2: 0.99}, weight_decay: 0.1, clip_norm: 1.0}
scheduler: {warmup_steps: 100, final: 0.1}
trainer: {steps: 2000, batch_size: 12, eval_every: 500}
