name: cupy
dtype: float32
threads: 1
fused: true
