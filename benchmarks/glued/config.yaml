optimizer: adamw
lr: 3e-3
seed: 0
uri: ???
