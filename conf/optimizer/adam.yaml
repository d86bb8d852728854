chain: [clip_norm, weight_decay, adam, lr]
lr: 3e-3
