chain: [clip_norm, weight_decay, rms, momentum, lr]
lr: 3e-3
momentum: 0.0
