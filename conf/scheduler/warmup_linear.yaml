_target_: toolkit.schedules.shapes.warmup_linear
warmup: 0.05        # a share of the run
warmup_steps: null  # in place of that share
per_epoch: false
