"""Putting the substitute under CuPy, for the rest of the process."""

import ctypes
import functools
import mmap
import os
import struct
from contextlib import suppress
from types import SimpleNamespace

from tests.gpu.substitute import building, machine


@functools.cache
def install():
    """Make `import cupy` work without a GPU, and return CuPy. This cannot be undone."""
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        raise RuntimeError("a CUDA driver is loaded already: install the substitute before that")
    # The loader finds these two by their sonames when CuPy asks for the real ones.
    driver = machine.library()
    ctypes.CDLL(str(building.cublas()))
    _redirect_runtime(driver)
    _redirect_pathfinder()

    import cupy

    from tests.gpu.substitute import by_numpy, kernels, pool

    cupy.cuda.compiler._compile_module_with_cache = kernels.compile_module
    hook = ctypes.c_void_p.in_dll(driver, "substitute_build")
    hook.value = _address(kernels.build_late)
    cupy.RawKernel = kernels.CheckedKernel

    cupy.cuda.MemoryPool = cupy.cuda.memory.MemoryPool = pool.GuardedPool
    cupy._default_memory_pool = pool.GuardedPool()
    cupy.cuda.set_allocator(cupy._default_memory_pool.malloc)

    # CUB, Thrust and cuSOLVER come as machine code for a GPU.
    cupy._core.set_routine_accelerators([])
    cupy._core.set_reduction_accelerators([])
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = by_numpy.sort, by_numpy.argsort
    cupy.linalg.eigh, cupy.linalg.qr = by_numpy.eigh, by_numpy.qr
    return cupy


def is_installed():
    """Say whether CuPy runs on the substitute in this process."""
    return install.cache_info().currsize > 0


def _redirect_runtime(driver):
    """Overwrite the start of each runtime function that we have with a jump to ours.

    The wheel links the runtime statically, so no library can take its place.
    """
    file = building.binding("api/runtime")
    listed = building.symbols(file, "--defined-only")
    offsets = {name: int(offset, 16) for offset, kind, name in listed if kind in "tT"}
    start = _address(ctypes.CDLL(str(file)).PyInit_runtime) - offsets["PyInit_runtime"]
    for name, offset in offsets.items():
        if name.startswith("cuda") and hasattr(driver, name):
            jump_through_next_word = b"\xff\x25\0\0\0\0"
            code = jump_through_next_word + struct.pack("<Q", _address(driver[name]))
            _write_code(start + offset, code)


def _write_code(address, code):
    within = address % mmap.PAGESIZE
    pages = ctypes.c_void_p(address - within), ctypes.c_size_t(within + len(code))
    libc, runnable = ctypes.CDLL(None, use_errno=True), mmap.PROT_READ | mmap.PROT_EXEC
    if libc.mprotect(*pages, runnable | mmap.PROT_WRITE):
        raise OSError(ctypes.get_errno(), "CuPy's runtime cannot be made writable")
    ctypes.memmove(address, code, len(code))
    libc.mprotect(*pages, runnable)


def _redirect_pathfinder():
    """Have NVIDIA's finder of libraries give our cuBLAS. It still finds the real NVRTC."""
    from cuda import pathfinder

    find, ours = pathfinder.load_nvidia_dynamic_lib, str(building.cublas())
    pathfinder.load_nvidia_dynamic_lib = lambda name: (
        SimpleNamespace(abs_path=ours) if name == "cublas" else find(name)
    )


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value
