_target_: toolkit.losses.focal
alpha: 0.25
gamma: 2.0
reduction: mean
