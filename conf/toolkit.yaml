# Later entries override earlier ones. A null model or loss follows from the data's task.
# Null data is digits: but digit_lines for loss=ctc, and diabetes for a loss that is only for numbers.
# A null scheduler is cosine, or constant for a chain that finds the length of its steps itself.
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
  shuffle: true         # a new order each epoch; once keeps the first, and false the data's own
  drop_last: false      # leave out each epoch's short last batch
  sampling: null        # balanced, or weights by class, as in {rare: 5}
  init_from: null       # a run whose trained weights to start from
  monitor: null         # picks the best checkpoint; null is the task's metric; of a list, the first that suits
  metrics: null         # more metrics, as in [log_loss, mcc], or {name: {_target_: …, direction: max}}
  calibrate: null       # fit probabilities or intervals on validation rows; null does so with costs
  costs: null           # what it costs to miss each class, as in {fraud: 5}; predicts the cheapest
  baselines: false      # also score a constant, a linear model and boosted trees
  score_train: false    # also score the training split at each validation
  score_start: false    # also validate before the first step
  all_rows: false       # train on the validation and test rows too, as `toolkit refit` does
  patience: null        # stop after this many validations without a new best
  target: null          # stop at the first validation whose monitor is as good as this
  max_time: null        # stop after training for this long, as in 90s or 10m
  log_every: 50         # steps between journal lines
  eval_every: null      # steps between validations; null is each epoch
  gradcheck_every: null # steps between checks of the gradient
  checkpoint_every: null  # steps between checkpoints, besides one every 30 s
  earlier_steps: null   # the lengths before `toolkit resume` extended the run; schedules keep the first
  thresholds: null      # stop as pruned if the best so far is worse than entry k at validation k
  score_test: true      # score the test split at the end
  limit_batches: null   # use only this many batches of each split
  overfit: false        # validate on the training examples
  profile: false        # report where the time goes, as debug=profile does
  log_layers: false     # log each layer's norms and its share of dead units
  callbacks: null       # your own code for each validation, as in {name: {_target_: …}}

# For training batches. All but mixup need images, and each is off at 0.
augment:
  flip: 0.0             # the chance of mirroring left and right
  flip_vertical: 0.0
  quarter_turns: false
  crop: 0               # pad with this many black pixels, then cut to size at a random place
  brightness: 0.0       # multiply by a factor within this of 1
  contrast: 0.0         # likewise, about the image's mean
  gamma: 0.0            # raise to a power whose logarithm is within this of 0
  blur: 0.0             # Gaussian, with a standard deviation of up to this many pixels
  noise: 0.0            # the standard deviation, where black is 0 and white is 1
  cutout: 0             # the side of a square that is set to 0, which scaling makes the mean
  mixup: 0.0            # α: the share of the other example is drawn from Beta(α, α)
  cutmix: 0.0           # likewise, for the area of a box of the other image

tracking:
  enabled: true
  uri: null             # null is MLFLOW_TRACKING_URI, or else outputs/mlflow.db
  experiment: toolkit   # MLFLOW_EXPERIMENT_NAME or MLFLOW_EXPERIMENT_ID replaces this default
  name: null            # null names the run after its overrides
  wait: 7               # the most seconds to wait for a server at the end; null has no limit
  tags: null            # your own tags, as in {team: vision}
  description: null     # shown on the run's page, as plain text
  register: null        # a name under which to add the model to MLflow's registry

# For -m, tune and compare.
sweep:
  workers: null         # null is one for each core, or for each GPU
  fail_fast: false      # stop at the first trial that fails

study:
  trials: 16            # settings to try; in compare for each candidate and split, and 0 tunes nothing
  space: null           # ranges by key, as in {optimizer.lr: "tag(log, interval(1e-4, 0.1))"}
  search_seed: 0
  tuning_seeds: 1       # seeds that each setting is tried on
  target_score: null    # for the report's time to a target; null chooses one
  metric: null          # the metric that decides; null is trainer.monitor
  baselines: null       # score the baselines once for each split; null does so in a study of a table
  sampler: tpe          # tune: tpe or quasi_random
  prune: false          # tune: stop the trials that fall behind the median
  candidates: null      # compare: lists by key, as in {optimizer: [sgd, adamw]}
  tasks: null           # compare: experiments to compare them on, or settings by the task's name
  baseline: null        # compare: the candidate that wins are counted against; with tasks, the first
  seeds: 10             # compare: confirming runs of each candidate, spread over the splits
  splits: null          # compare: outer splits, each tuned on its own; null goes by the data's size
  budget: null          # compare: add runs until decided, for at most this long, as in 10m
  margin: null          # compare: the largest difference that counts as none
  confidence: 0.95      # compare

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-sweep
