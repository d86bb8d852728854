# @package _global_
# toolkit compare experiment=studies/benchmark
# Optimizers across four small tasks that need no download. A comma list replaces the candidates.
study:
  trials: 5
  seeds: 8
  candidates:
    optimizer: [adamw, sgd, muon]
  tasks:
    digits: {data: digits, trainer.epochs: 10}
    diabetes: {data: diabetes}
    friedman: {data: friedman, trainer.epochs: 10}
    reverse:
      data: reverse
      data.examples: 4800
      data.val_examples: 250
      data.test_examples: 250
      model: transformer
      model.width: 32
      model.layers: 2
      model.heads: 2
      trainer.steps: 150
      trainer.batch_size: 32
      trainer.eval_every: 50
      trainer.monitor: val/loss
      study.trials: 8
