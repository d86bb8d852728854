"""A substitute for the CUDA driver, runtime and cuBLAS, on which the real CuPy runs without a GPU.

After `install()`, device memory is the host's, and each kernel is built from its own source with
g++. It needs Linux on x86-64, g++, binutils and the `cupy-cuda13x` wheel.

It does not show speed, races between blocks or streams, fused multiply-adds, flushing to zero,
the rounding of CUDA's own functions, or the limits on registers and shared memory. CUB is off,
and NumPy does the work of Thrust and cuSOLVER.
"""

from tests.gpu.substitute.installation import install, is_installed
from tests.gpu.substitute.machine import Operation, counting, dry, opened_gpus, settings

__all__ = ["Operation", "counting", "dry", "install", "is_installed", "opened_gpus", "settings"]
