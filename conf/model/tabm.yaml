# TabM: an ensemble of MLPs on embedded columns, which share most of their weights.
_target_: toolkit.nn.TabM
hidden: [128, 128, 128]
members: 16
dropout: 0.15
embedding: 16       # the size of each column's embedding
bins: 48            # the most bins of a number's piecewise-linear embedding
