# An MLP on embedded columns.
_target_: toolkit.nn.Tabular
hidden: [256, 256]
activation: relu
dropout: 0.15
embedding: 16       # the size of each column's embedding
bins: 48            # the most bins of a number's piecewise-linear embedding
