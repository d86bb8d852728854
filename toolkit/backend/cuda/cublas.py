"""Matrix products through direct bindings to cuBLAS.

CuPy's own products copy the operands of a stack, ignore TF32 for it, and refuse to be captured in
a graph.
"""

import ctypes
import functools
import itertools
import threading
from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend.arrays import Array, Shape, namespace
from toolkit.backend.cuda.launching import kernels_of, source_in
from toolkit.backend.cuda.runtime import current_precision, import_cupy
from toolkit.backend.cuda.sums import sum_rows_into
from toolkit.errors import UserError

# The numbers of cudaDataType and cublasComputeType_t. An array of uint16 holds bfloat16.
_DATA_TYPES = {"f": 0, "d": 1, "H": 14}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77
_ANY_ALGORITHM = -1
_ALLOCATION_FAILED, _NOT_SUPPORTED = 3, 15
# What NVIDIA advises for its largest GPUs. With its own, cuBLAS allocates nothing in a graph.
_WORKSPACE_BYTES = 32 << 20
_TILE, _BUSY_TILES = 64, 264
_LONG_SUM, _SHORTEST_PART, _FEWEST_PARTS = 8192, 128, 8
_ZERO_AND_ONE = {name: np.arange(2, dtype=name) for name in "fd"}
_OF_THREAD = threading.local()


@functools.cache
def _library() -> Any:
    from cuda import pathfinder

    library: Any = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    start, end = [c_void_p, *[c_int] * 5, c_void_p], [c_int, c_int]
    matrix, stack = [c_void_p, c_int, c_int], [c_void_p, c_int, c_int, c_longlong]
    library.cublasGemmEx.argtypes = [*start, *matrix, *matrix, c_void_p, *matrix, *end]
    library.cublasGemmStridedBatchedEx.argtypes = [
        *(*start, *stack, *stack, c_void_p, *stack, c_int, *end)
    ]
    library.cublasSetStream_v2.argtypes = [c_void_p, c_void_p]
    library.cublasSetWorkspace_v2.argtypes = [c_void_p, c_void_p, c_size_t]
    return library


class _Handle:
    """One thread's cuBLAS handle for one GPU. It lasts as long as the process, as a graph may."""

    workspaces: list[Array] = []  # noqa: RUF012

    def __init__(self) -> None:
        self._pointer, self._stream = c_void_p(), None
        _check(_library().cublasCreate_v2(ctypes.byref(self._pointer)))
        self._workspace = import_cupy().empty(_WORKSPACE_BYTES, np.uint8)
        self.workspaces.append(self._workspace)

    def on(self, stream: int) -> c_void_p:
        """Give the handle, set to queue its work on a stream."""
        if stream != self._stream:
            _check(_library().cublasSetStream_v2(self._pointer, stream))
            workspace = self._workspace.data.ptr, _WORKSPACE_BYTES
            _check(_library().cublasSetWorkspace_v2(self._pointer, *workspace))
            self._stream = stream  # type: ignore[assignment]
        return self._pointer


def _handle() -> c_void_p:
    cuda, handles = import_cupy().cuda, vars(_OF_THREAD)
    if (device := f"gpu{cuda.runtime.getDevice()}") not in handles:
        handles[device] = _Handle()
    handle: _Handle = handles[device]
    return handle.on(cuda.get_current_stream().ptr)


def _check(status: int) -> None:
    if status == _NOT_SUPPORTED and current_precision() == "bfloat16":
        raise UserError("this GPU has no bfloat16 products. Use float32.", "backend.matmul")
    if status:
        name = "CUBLAS_STATUS_ALLOC_FAILED" if status == _ALLOCATION_FAILED else status
        raise RuntimeError(f"cuBLAS has failed with the status {name}")


def factor(x: Array) -> Array:
    """Give an operand as products take it. Under bfloat16 that is a rounded copy of a float32 one.

    `product` does this itself. Call it for an operand of several products, to round that only once.
    """
    if x.dtype.char != "f" or current_precision() != "bfloat16":
        return x
    xp, order = namespace(x), sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
    in_memory = xp.ascontiguousarray(x.transpose(order))
    rounded, kernels = xp.empty(in_memory.shape, np.uint16), kernels_of(source_in("arrays.cu"), "f")
    kernels.over_elements("to_bfloat16", -(-x.size // 4), in_memory, x.size, rounded)
    return rounded.transpose([order.index(axis) for axis in range(x.ndim)])


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """Compute `a @ b` for matrices or stacks of one real dtype, none of them empty.

    An operand is copied only if neither of its last two axes is contiguous.
    """
    xp, a, b = namespace(a), _multipliable(factor(a)), _multipliable(factor(b))
    letter = "d" if a.dtype.char == "d" else "f"
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    shape = (*stack, a.shape[-2], b.shape[-1])
    is_direct = out is not None and out.dtype.char == letter and out.flags.c_contiguous
    c: Array = out if is_direct else xp.empty(shape, letter)
    if not stack and (parts := _parts_of_sum(*shape, a.shape[1])) > 1:
        partial = product(
            a.reshape(len(a), parts, -1).swapaxes(0, 1), b.reshape(parts, -1, shape[1])
        )
        sum_rows_into(c, partial, parts, c.size)
    else:
        _multiply(a, b, c)
    if out is not None and not is_direct:
        out[...] = c
    return c if out is None else out


@functools.lru_cache(maxsize=1024)
def _parts_of_sum(rows: int, columns: int, depth: int) -> int:
    """Choose the equal parts into which to cut a long sum that has too few results to fill a GPU.

    A convolution's weight gradient is such a product. The parts are multiplied as a stack.
    """
    tiles = -(-rows // _TILE) * -(-columns // _TILE)
    most = min(_BUSY_TILES // tiles, depth // _SHORTEST_PART) if depth >= _LONG_SUM else 1
    return next((parts for parts in range(most, _FEWEST_PARTS - 1, -1) if depth % parts == 0), 1)


def _multiply(a: Array, b: Array, c: Array) -> None:
    shape, letter = c.shape, c.dtype.char
    # cuBLAS reads by columns, and so sees each matrix transposed. It is asked for cᵀ = bᵀ·aᵀ.
    plan = _plan(shape, *((x.shape, x.strides, x.itemsize) for x in (b, a, c)))
    zero = _ZERO_AND_ONE[letter].ctypes.data
    start = _handle(), *plan.transposed, shape[-1], shape[-2], a.shape[-1], zero + c.itemsize
    in_float32 = _IN_TF32 if current_precision() == "tf32" else _IN_FLOAT32
    end = _IN_FLOAT64 if letter == "d" else in_float32, _ANY_ALGORITHM
    for offsets in plan.offsets:
        first, second, result = (
            (x.data.ptr + offset, _DATA_TYPES[x.dtype.char], *steps)
            for x, offset, steps in zip((b, a, c), offsets, plan.steps, strict=True)
        )
        given = *start, *first, *second, zero, *result
        if plan.matrices == 1:
            _check(_library().cublasGemmEx(*given, *end))
        else:
            _check(_library().cublasGemmStridedBatchedEx(*given, plan.matrices, *end))


def _multipliable(x: Array) -> Array:
    is_readable = _layout(x.shape, x.strides, x.itemsize) and min(x.strides) >= 0
    return x if is_readable else namespace(x).ascontiguousarray(x)


@functools.lru_cache(maxsize=1024)
def _layout(shape: Shape, strides: Shape, itemsize: int) -> tuple[bool, int] | None:
    """Say whether a matrix is stored by columns, and the step between its rows or its columns."""
    for by_columns, (lines, length), (between, along) in (
        (False, shape[-2:], strides[-2:]),
        (True, shape[:-3:-1], strides[:-3:-1]),
    ):
        if (length == 1 or along == itemsize) and (lines == 1 or between >= length * itemsize):
            return by_columns, length if lines == 1 else between // itemsize
    return None


class _Plan(NamedTuple):
    """The calls of one product. Each has some `matrices`, and starts at one of the `offsets`.

    An operand's `steps` are its leading dimension, and for a stack the stride between its matrices.
    """

    transposed: tuple[bool, ...]
    steps: Sequence[tuple[int, ...]]
    matrices: int
    offsets: Sequence[Sequence[int]]


@functools.lru_cache(maxsize=1024)
def _plan(shape: Shape, *operands: tuple[Shape, Shape, int]) -> _Plan:
    """Plan a product, from the shape, the strides and the item size of its three arrays."""
    layouts = [layout for each in operands if (layout := _layout(*each))]
    axes: list[tuple[int, list[int]]] = []
    for axis in range(-len(shape), -2):
        strides = [x[axis] if -axis <= len(x) and own[axis] > 1 else 0 for own, x, _ in operands]
        if axes and axes[-1][1] == [shape[axis] * stride for stride in strides]:
            axes[-1] = axes[-1][0] * shape[axis], strides
        elif shape[axis] > 1:
            axes.append((shape[axis], strides))
    # A call steps evenly through one axis. Where the stack does not merge into one, there are more.
    *others, (count, strides) = sorted(axes) or [(1, [0, 0, 0])]
    offsets = [
        [sum(each[operand] for each in place) for operand in range(3)]
        for place in itertools.product(*(np.outer(range(n), own).tolist() for n, own in others))
    ]
    steps = [
        (step, stride // itemsize) if count > 1 else (step,)
        for (_, step), stride, (_, _, itemsize) in zip(layouts, strides, operands, strict=True)
    ]
    return _Plan((layouts[0][0], layouts[1][0]), steps, count, offsets)
