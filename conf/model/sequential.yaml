# Input sizes are inferred, and a linear layer without a size gives the task's outputs.
_target_: toolkit.nn.Sequential
layers:
  - flatten
  - linear: 128
  - relu
  - linear
