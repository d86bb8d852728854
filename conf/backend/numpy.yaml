name: numpy
dtype: float32
threads: null       # null chooses by the work in a step
fused: true         # false runs the plain array code
matmul: float32     # bfloat16 rounds the factors of matrix products, and sums in float32
