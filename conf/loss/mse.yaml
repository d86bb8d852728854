_target_: toolkit.losses.mse
reduction: mean
