"""Finding CuPy and a GPU, and saying what to do when either is missing or memory runs out."""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from toolkit.errors import UserError

_INSTALL = (
    "Install the extra for the CUDA version that nvidia-smi shows, as in pip install '.[cuda12]' "
    "or '.[cuda13]', or use backend=numpy."
)


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise UserError(f"CuPy cannot be imported ({_brief(error)}). {_INSTALL}") from error
    return cupy


def count_gpus() -> int:
    try:
        count: int = import_cupy().cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if "InsufficientDriver" in str(error):
            fix = "The NVIDIA driver is missing, or older than CuPy's CUDA: see nvidia-smi."
            raise UserError(f"CuPy finds no usable GPU. {fix} {_INSTALL}") from error
        raise UserError(
            f"CuPy finds no usable GPU ({_brief(error)}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or use backend=numpy."
        ) from error
    return count


def gpus() -> list[str]:
    """The visible ones, each as CUDA_VISIBLE_DEVICES would name it."""
    count, visible = count_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def open_gpu(first: int, later: int = 0) -> Any:
    """Make current the GPU that comes `later` places after `first`, and return it."""
    if first >= (count := count_gpus()):
        raise UserError(f"there are {count} GPU(s), numbered from 0. Got {first}.", "device")
    device = import_cupy().cuda.Device((first + later) % count)
    with explaining_memory():
        device.use()
        _try_libraries(device.id)
    return device


@functools.cache
def _try_libraries(device: int) -> None:
    """CuPy loads the compiler and cuBLAS only when they are first needed."""
    cupy = import_cupy()
    try:
        square = cupy.ones((2, 2), np.float32)
        (square @ square + square).get()
    except MemoryError:
        raise
    except Exception as error:  # Each missing library has a kind of its own.
        raise UserError(f"CuPy cannot use this GPU ({_brief(error)}). {_INSTALL}") from error


def name_of(device: Any) -> str:
    return str(import_cupy().cuda.runtime.getDeviceProperties(device.id)["name"].decode())


def free_bytes() -> int:
    """On the current GPU, with what CuPy keeps for reuse."""
    cupy = import_cupy()
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


@contextmanager
def multiplying(tf32: bool) -> Iterator[None]:
    """CuPy's public switch, CUPY_TF32, is read once in a process, which a sweep outlives."""
    core = import_cupy()._core
    kinds, before = core._routines_linalg, core.get_compute_type(np.float32)
    core.set_compute_type(
        np.float32, kinds.COMPUTE_TYPE_TF32 if tf32 else kinds.COMPUTE_TYPE_DEFAULT
    )
    try:
        yield
    finally:
        core.set_compute_type(np.float32, before)


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        cupy = sys.modules.get("cupy")
        is_ours = cupy and isinstance(error, cupy.cuda.memory.OutOfMemoryError)
        if not (is_ours or "cudaErrorMemoryAllocation" in str(error)):
            raise
        raise UserError(
            f"the GPU's memory is full ({_brief(error)}). Cut each batch into parts with "
            "trainer.micro_batches, choose a smaller model, or find a free GPU with nvidia-smi and "
            "name it in backend.device."
        ) from error


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")
