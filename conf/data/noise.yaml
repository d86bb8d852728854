# Random inputs and labels, for benchmarks.
_target_: toolkit.data.noise
examples: 8192
shape: [64]
classes: 10
