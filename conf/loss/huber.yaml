_target_: toolkit.losses.huber
delta: 1.0          # in standard deviations of the target, unless data.scale_target is false
reduction: mean
