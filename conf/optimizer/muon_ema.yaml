# The muon preset, which validates and tests with its averaged weights.
chain: [clip_norm, muon, weight_decay, lr, ema]
lr: 1e-2
ema: 0.99
groups:
  adamw:
    match: [kind:vector, kind:embedding, kind:output]
    chain: [clip_norm, adam, weight_decay, lr, ema]
adam: {nesterov: true}
search:
  lr: tag(log, interval(3e-4, 0.3))
  ema: interval(0.9, 0.999)
