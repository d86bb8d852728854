"""The CPU backend: compiled jobs, the thread pool that runs them, and their cache.

The jobs' source is in `kernels`, and what they are built from is in `intrinsics`. Those two import
Numba, which is slow, so they are loaded only when a job is not in the cache.
"""
