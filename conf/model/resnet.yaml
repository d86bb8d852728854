_target_: toolkit.nn.ResNet
channels: [16, 32, 64]
blocks: 1           # in each stage
