chain: [clip_norm, adan, weight_decay, lr]
lr: 1e-2
adan: {eps_root: 1e-8}
search:
  lr: tag(log, interval(3e-4, 0.3))
