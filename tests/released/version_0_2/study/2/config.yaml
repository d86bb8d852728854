format: 1
choices:
  data: table
  model: mlp
  loss: mse
  optimizer: adamw
  scheduler: cosine
  backend: numpy
seed: 200000
data:
  _target_: toolkit.data.table
  path: table.csv
  target: weight
  task: null
  drop: []
  keep: []
  numeric: []
  categorical: []
  dates: []
  text: []
  max_levels: 100
  case_sensitive: false
  scale_inputs: true
  scaling: standard
  one_hot: null
  delimiter: null
  encoding: null
  sheet: null
  header: null
  skip_rows: null
  footer_rows: null
  decimal: null
  day_first: null
  missing: []
  not_missing: []
  val_path: null
  test_path: null
  split: null
  val_fraction: 0.15
  test_fraction: 0.15
  folds: null
  fold: null
  split_seed: 0
  test_folds: 2
  test_fold: 1
  split_by: null
  sample_weight: null
  scale_target: true
  target_transform: null
  cache: true
model:
  _target_: toolkit.nn.MLP
  hidden:
  - 4
  activation: relu
  dropout: 0.0
loss:
  _target_: toolkit.losses.mse
  reduction: mean
optimizer:
  chain:
  - adam
  - weight_decay
  - lr
  adam:
    b1: 0.9
    b2: 0.999
    eps: 1.0e-08
    eps_root: 0.0
    nesterov: false
  weight_decay: 0.01
  masks:
    weight_decay: kind:matrix
  lr: 0.003
scheduler:
  _target_: toolkit.schedules.shapes.cosine
  final: 0.0
  per_epoch: false
backend:
  name: numpy
  dtype: float64
  threads: 1
  fused: false
  device: 0
  tf32: false
  matmul: float32
  graph: false
  ranks: 1
trainer:
  epochs: null
  steps: 12
  batch_size: 16
  micro_batches: 1
  shuffle: true
  drop_last: false
  sampling: null
  init_from: null
  monitor: val/rmse
  metrics: null
  calibrate: null
  costs: null
  baselines: false
  score_train: false
  score_start: false
  all_rows: false
  patience: null
  target: null
  max_time: null
  log_every: 4
  eval_every: null
  gradcheck_every: null
  checkpoint_every: null
  earlier_steps: null
  thresholds: null
  score_test: false
  limit_batches: null
  overfit: false
  profile: false
  log_layers: false
  callbacks: null
augment: {}
tracking:
  enabled: false
  uri: null
  experiment: toolkit
  name: null
  wait: 7.0
  tags: null
  description: null
  register: null
