_target_: toolkit.losses.kl_div
reduction: mean
