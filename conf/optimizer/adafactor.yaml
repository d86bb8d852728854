chain: [clip_norm, factored_rms, clip_rms, param_rms, weight_decay, lr]
lr: 3e-2
search:
  lr: tag(log, interval(1e-3, 1.0))
