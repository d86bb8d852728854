# For token ids with one target for each sequence: a linear layer on the mean of their embeddings.
_target_: toolkit.nn.Sequential
layers:
  - embedding: 64
  - global_avg_pool
  - linear
