# Sharpness-aware minimisation around SGD. It takes two gradients a step.
chain: [sam, clip_norm, weight_decay, momentum, lr]
lr: 0.03
search:
  lr: tag(log, interval(1e-3, 1.0))
  momentum: interval(0.5, 0.98)
  sam: tag(log, interval(5e-3, 0.5))
