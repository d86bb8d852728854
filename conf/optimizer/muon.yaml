# Muon for the hidden matrices and kernels, and AdamW for the rest.
chain: [clip_norm, muon, weight_decay, lr]
lr: 1e-2
groups:
  adamw:
    match: [kind:vector, kind:embedding, kind:output]
    chain: [clip_norm, adam, weight_decay, lr]
adam: {nesterov: true}
search:
  lr: tag(log, interval(3e-4, 0.3))
