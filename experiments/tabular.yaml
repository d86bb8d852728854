# @package _global_
# The recipe for any table: toolkit experiment=tabular data.path=FILE data.target=COLUMN
# `by_rows` and `by_inputs` give a value for some sizes of the data, and interpolate between them.
defaults:
  - override /data: table
  - override /model: tabm
  - override /optimizer: muon
  - override /scheduler: warmup_cosine

data:
  scaling: robust

model:
  hidden:
    - &width {by_rows: {300: 128, 1000: 192, 4000: 192, 12000: 160, 100000: 256}}
    - *width
  members: 8
  dropout: {by_rows: {4000: 0.2, 12000: 0.15}}
  embedding: {by_inputs: {12: 8, 40: 6, 200: 2, 1000: 1}}
  bins:
    by_inputs:
      30: {by_rows: {3500: 8, 12000: 48}}
      200: {by_rows: {2000: 4, 50000: 24}}

# Most columns of a wide table are noise. A high rate and weight decay on the embeddings mute them.
optimizer:
  lr: {by_inputs: {30: 0.03, 200: 0.003}}
  groups:
    adamw:
      lr_scale: {by_inputs: {30: 1.0, 100: 4.0, 200: 15.0}}
  weight_decay:
    by_inputs:
      30: {by_rows: {400: 0.7, 1000: 0.1, 12000: 0.1, 100000: 0.03}}
      200: {by_rows: {2000: 1.5, 50000: 0.2}}

trainer:
  steps: {by_rows: {400: 300, 1000: 400, 3000: 640, 12000: 800, 25000: 800, 200000: 4000, 2000000: 16000}}
  batch_size: {by_rows: {400: 64, 1000: 128, 3000: 256, 12000: 384, 200000: 1024}}
  # With few validation rows, the best of many validations would mostly be the luckiest.
  eval_every: {by_rows: {400: 100, 3000: 64, 25000: 64, 200000: 200, 2000000: 800}}
  monitor: [cost, pinball, log_loss, rmse]  # the first that suits the run
  baselines: true
