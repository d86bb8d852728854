# @package _global_
# Which layer is stuck? Logs each one's norms and dead units, and draws plots/layers.png.
trainer:
  log_layers: true
tracking:
  experiment: debug
