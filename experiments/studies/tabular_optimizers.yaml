# @package _global_
# toolkit compare experiment=studies/tabular_optimizers data.path=FOLDER
# The 15 optimizers of Gorishniy et al. 2026 (arXiv 2604.15297) with their training recipe, on
# smaller tables, with a smaller MLP, and with only the rate tuned.
defaults:
  - override /data: table
  - override /model: mlp
  - override /scheduler: constant

data:
  path: ???
  scaling: quantile
model: {hidden: [64, 64], dropout: 0.1}
trainer:
  batch_size: {by_rows: {1000: 64, 3000: 128, 9000: 256}}
  steps: {by_rows: {1000: 1200, 9000: 2400}}
  patience: 16
  log_every: 1000
study:
  splits: 3
  trials: 5
  seeds: 6
  baseline: adamw
  baselines: false
  candidates:
    optimizer:
      [adamw, sgd, adamw_ema, nadamw, adan, radam, adabelief, adopt, lion, signum, ademamix, soap,
       schedule_free_adamw, cautious_adamw, muon]
  space:
    optimizer: {weight_decay: null, momentum: null, ema: null, ademamix.alpha: null}
  tasks:
    adult:
      # A task's settings reach every candidate. An `optimizer:` section would reach AdamW alone.
      <<: &recipe {optimizer.clip_norm: 1.0, optimizer.weight_decay: 0.0}
      data.path: ${data.path}/adult/adult.data
      data.target: -1
    bike:
      <<: *recipe
      data.path: ${data.path}/bike-sharing/hour.csv
      data.target: cnt
      data.drop: [casual, registered]
      study.metric: r2
    california:
      <<: *recipe
      data.path: ${data.path}/california-housing/housing.csv
      data.target: median_house_value
      study.metric: r2
    energy:
      <<: *recipe
      data.path: ${data.path}/energy-efficiency/ENB2012_data.xlsx
      data.target: Y2
      data.drop: [Y1]
      study.metric: r2
    penguins:
      <<: *recipe
      data.path: ${data.path}/penguins/penguins.csv
      data.target: species
    red_wine:
      <<: *recipe
      data.path: ${data.path}/wine-quality/winequality-red.csv
      data.target: quality
      data.task: regression
      study.metric: r2
    white_wine:
      <<: *recipe
      data.path: ${data.path}/wine-quality/winequality-white.csv
      data.target: quality
      data.task: regression
      study.metric: r2
