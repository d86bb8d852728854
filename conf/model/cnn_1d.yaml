# Three 1-D convolutions, with one output for every second frame.
_target_: toolkit.nn.Sequential
layers:
  - conv1d: {out_channels: 64, kernel_size: 5, padding: same, activation: relu}
  - conv1d: {out_channels: 128, kernel_size: 5, padding: same, activation: relu, stride: 2}
  - conv1d: {out_channels: 128, kernel_size: 3, padding: same, activation: relu}
  - linear
