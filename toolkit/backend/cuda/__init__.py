"""The GPU: opening it, and the CUDA kernels that stand in for plain code on it."""
