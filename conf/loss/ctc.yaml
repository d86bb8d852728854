_target_: toolkit.losses.ctc
zero_infinity: false
reduction: mean
