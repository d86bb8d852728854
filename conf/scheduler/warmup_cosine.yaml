_target_: toolkit.schedules.shapes.warmup_cosine
warmup: 0.05        # a share of the run
warmup_steps: null  # in place of that share
final: 0.0
per_epoch: false
