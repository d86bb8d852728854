name: cupy
dtype: float32
threads: 1
fused: true         # false runs the plain array code
device: 0           # among the visible GPUs; under MPI, that of a machine's first rank
tf32: false         # faster float32 matrix products, from factors of about three digits
matmul: float32     # bfloat16 rounds the factors of matrix products, and sums in float32
graph: false        # replay the training step as a CUDA graph
