# @package _global_
# Reverse 5 to 8 digits, on prompts that training never saw.
defaults:
  - override /data: reverse
  - override /model: transformer
  - override /scheduler: warmup_cosine

data: {examples: 48000}
model: {width: 64, layers: 2}
trainer: {steps: 1500, batch_size: 32, eval_every: 250}
