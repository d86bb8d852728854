_target_: toolkit.nn.MLP
hidden: [128, 128]
activation: relu    # leaky_relu, gelu, silu, tanh, sigmoid, identity
dropout: 0.0
