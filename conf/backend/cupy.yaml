name: cupy
dtype: float32
threads: 1
fused: true         # false runs the plain array code
device: 0           # among the visible GPUs; under MPI, that of a machine's first rank
tf32: false         # faster float32 matrix products, from factors of about three digits
