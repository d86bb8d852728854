# Validates and tests with its averaged weights.
chain: [clip_norm, rms, weight_decay, lr, schedule_free]
lr: 1e-2
rms: {decay: 0.999, bias_correction: true}
search:
  lr: tag(log, interval(3e-4, 0.3))
