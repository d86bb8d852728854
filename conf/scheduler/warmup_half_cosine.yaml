_target_: toolkit.schedules.shapes.warmup_half_cosine
warmup: 0.05        # a share of the run
warmup_steps: null  # in place of that share
per_epoch: false
