chain: [clip_norm, ademamix, weight_decay, lr]
lr: 3e-3
search:
  lr: tag(log, interval(1e-4, 0.1))
  ademamix.alpha: interval(1.0, 8.0)
