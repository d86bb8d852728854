_target_: toolkit.nn.CNN
channels: [32, 64]  # each a convolution and a 2×2 max pooling
kernel_size: 3
hidden: [128]
activation: relu
batch_norm: false
dropout: 0.0
