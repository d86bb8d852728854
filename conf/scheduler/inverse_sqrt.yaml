_target_: toolkit.schedules.shapes.inverse_sqrt
warmup: 0.05        # a share of the run
warmup_steps: null  # in place of that share
per_epoch: false
