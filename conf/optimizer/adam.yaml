# Weight decay is added to the gradient here; adamw decouples it.
chain: [clip_norm, weight_decay, adam, lr]
lr: 3e-3
search:
  lr: tag(log, interval(1e-4, 0.1))
