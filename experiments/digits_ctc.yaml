# @package _global_
# Read lines of 2 to 6 handwritten digits that training never saw.
defaults:
  - override /data: digit_lines
  - override /model: cnn_1d
  - override /loss: ctc
  - override /scheduler: warmup_cosine

data: {examples: 48000}
trainer: {steps: 1500, batch_size: 32, eval_every: 250}
