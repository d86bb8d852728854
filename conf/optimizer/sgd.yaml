chain: [clip_norm, weight_decay, momentum, lr]
lr: 0.05
