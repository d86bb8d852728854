# Later entries override earlier ones. A null model or loss follows from the data's task.
# Null data is digits, or digit_lines for loss=ctc.
# A null scheduler is cosine, or constant for a chain with schedule_free or line_search.
defaults:
  - _self_
  - stages
  - data: null
  - model: null
  - loss: null
  - optimizer: adamw
  - scheduler: null
  - backend: numpy
  - experiment: null
  - debug: null

seed: 0                 # weights, order and dropout; the split has data.split_seed

trainer:
  epochs: 30
  steps: null           # updates, in place of epochs
  batch_size: 64        # examples for each update
  micro_batches: 1      # the parts that a batch is cut into, to save memory
  shuffle: true
  monitor: null         # picks the best checkpoint; null is the task's validation metric
  patience: null        # stop after this many validations without a new best
  log_every: 50         # steps between journal lines
  eval_every: null      # steps between validations; null is each epoch
  gradcheck_every: null # steps between checks of the gradient
  limit_batches: null   # use only this many batches of each split
  overfit: false        # validate on the training examples
  profile: false

tracking:
  enabled: true
  uri: null             # null is MLFLOW_TRACKING_URI, or else outputs/mlflow.db
  experiment: toolkit
  name: null            # null names the run after its overrides

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-sweep
