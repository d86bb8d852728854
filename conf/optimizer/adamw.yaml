chain: [clip_norm, adam, weight_decay, lr]
lr: 3e-3
weight_decay: 0.01
