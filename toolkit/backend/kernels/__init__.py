"""Numba kernels for the CPU. Importing one imports Numba, which is slow: do it on first use."""
