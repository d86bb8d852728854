# @package _global_
# toolkit compare experiment=studies/optimizers
study:
  candidates:
    optimizer: [sgd, adamw, muon]
