_target_: toolkit.schedules.shapes.warmup_stable_decay
warmup: 0.05        # a share of the run
warmup_steps: null  # in place of that share
decay: 0.2          # the share of the run over which the rate decays
final: 0.0
per_epoch: false
