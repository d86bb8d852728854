_target_: toolkit.losses.mae
reduction: mean
