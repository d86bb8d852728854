"""Finding CuPy and a GPU, and saying what to do when either is missing or memory runs out."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias

import numpy as np

from toolkit.errors import RankError, UserError

Precision: TypeAlias = Literal["float32", "tf32", "bfloat16"]
"""What the factors of a float32 product are rounded to. Its sums are always float32."""

_PRECISION: ContextVar[Precision] = ContextVar("precision", default="float32")
current_precision = _PRECISION.get
_DROPPED_BITS = {"float32": 0, "tf32": 13, "bfloat16": 16}
_INSUFFICIENT_DRIVER = 35  # CUDA's cudaErrorInsufficientDriver.
_INSTALL = (
    "Install the extra for the CUDA version that nvidia-smi shows, as in pip install '.[cuda12]' "
    "or '.[cuda13]', or use backend=numpy."
)
_TAKEN = (
    "Another process holds it exclusively. Find a free GPU with nvidia-smi, and name it in "
    "backend.device."
)


def import_cupy() -> Any:
    """Import CuPy, or say how to install it."""
    try:
        import cupy
    except ImportError as error:
        raise UserError(f"CuPy cannot be imported ({brief(error)}). {_INSTALL}") from error
    return cupy


def count_gpus() -> int:
    """Count the visible GPUs, or say why none can be used."""
    try:
        count: int = import_cupy().cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if getattr(error, "status", None) == _INSUFFICIENT_DRIVER:
            fix = "The NVIDIA driver is missing, or older than CuPy's CUDA: see nvidia-smi."
            raise UserError(f"CuPy finds no usable GPU. {fix} {_INSTALL}") from error
        raise UserError(
            f"CuPy finds no usable GPU ({brief(error)}). Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or use backend=numpy."
        ) from error
    return count


def gpus() -> list[str]:
    """List the visible GPUs, each as CUDA_VISIBLE_DEVICES would name it."""
    count, visible = count_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def require_gpu(number: int) -> None:
    """Refuse the number of a GPU that is not there."""
    if number >= (count := count_gpus()):
        raise UserError(f"there are {count} GPU(s), numbered from 0. Got {number}.", "device")


def open_gpu(first: int, later: int = 0) -> Any:
    """Make current the GPU that comes `later` places after `first`, and return it."""
    require_gpu(first)
    device = import_cupy().cuda.Device((first + later) % count_gpus())
    with explaining_memory():
        _try(device.use)
        _try_libraries(device.id)
    return device


@functools.cache
def _try_libraries(device: int) -> None:
    """Do a first product, to find a missing library now.

    CuPy loads the compiler and cuBLAS only when they are first needed.
    """

    def multiply() -> None:
        square = import_cupy().ones((2, 2), np.float32)
        (square @ square + square).get()

    _try(multiply)


def _try(first_use: Callable[[], None]) -> None:
    """Call `first_use`, and turn its failure into a message with the fix."""
    try:
        first_use()
    except Exception as error:  # Each missing library has a kind of its own.
        if is_out_of_memory(error):
            raise
        fix = _TAKEN if re.search("DevicesUnavailable|DEVICE_UNAVAILABLE", str(error)) else _INSTALL
        raise UserError(f"CuPy cannot use this GPU ({brief(error)}). {fix}") from error


def name_of(device: Any) -> str:
    """Give a GPU's product name."""
    return str(import_cupy().cuda.runtime.getDeviceProperties(device.id)["name"].decode())


def free_bytes() -> int:
    """Measure the current GPU's free memory.

    What CuPy keeps for reuse is not free: the next step needs it.
    """
    return int(import_cupy().cuda.runtime.memGetInfo()[0])


@contextmanager
def multiplying(precision: Precision) -> Iterator[None]:
    """Set the precision of the float32 products in a block.

    CuPy's own products get TF32 too. Its public switch for that, CUPY_TF32, is read once in a
    process, which a sweep outlives.
    """
    core = import_cupy()._core
    kinds, before = core._routines_linalg, core.get_compute_type(np.float32)
    kind = kinds.COMPUTE_TYPE_TF32 if precision == "tf32" else kinds.COMPUTE_TYPE_DEFAULT
    core.set_compute_type(np.float32, kind)
    token = _PRECISION.set(precision)
    try:
        yield
    finally:
        _PRECISION.reset(token)
        core.set_compute_type(np.float32, before)


def dropped_bits(like: Any, tensor_cores: bool = False) -> int:
    """Count the last bits that the factors of a product lose in a kernel of ours.

    TF32 only permits rounding, so a kernel without `tensor_cores` has no use for it.
    """
    is_exact = like.dtype.char != "f" or (_PRECISION.get() == "tf32" and not tensor_cores)
    return 0 if is_exact else _DROPPED_BITS[_PRECISION.get()]


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an error means that the GPU's memory is full.

    CuPy's pool, the runtime, the driver and cuBLAS each say so in their own way.
    """
    if (cupy := sys.modules.get("cupy")) and isinstance(error, cupy.cuda.memory.OutOfMemoryError):
        return True
    if isinstance(error, UserError | RankError):  # Ours may quote what CuPy said elsewhere.
        return False
    return bool(re.search("cudaErrorMemoryAllocation|_OUT_OF_MEMORY|_ALLOC_FAILED", str(error)))


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn running out of GPU memory inside a block into a message with the fix."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"the GPU's memory is full ({brief(error)}). Cut each batch into parts with "
            "trainer.micro_batches, choose a smaller model, or find a free GPU with nvidia-smi and "
            "name it in backend.device."
        ) from error


def brief(error: BaseException) -> str:
    """Shorten a library's error to one line, for a message of ours to quote."""
    return " ".join(str(error).split())[:200].rstrip(".")
