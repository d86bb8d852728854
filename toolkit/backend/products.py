"""Matrix products and sums by the fastest means that the active backend has."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from toolkit.backend.arrays import Array, aligned_empty, namespace
from toolkit.backend.cpu import kernels
from toolkit.backend.cuda import cublas, sums
from toolkit.backend.device import active_backend

_WORTH_SHARING = 1 << 16


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """Compute `a @ b` for operands of rank 2 or more. `out` must be contiguous in its last axis."""
    backend, dtype = active_backend(), a.dtype
    (*a_stack, rows, depth), (*b_stack, b_depth, columns) = a.shape, b.shape
    if not (
        backend
        and backend.owns_products
        and dtype == b.dtype
        and dtype.char in "fd"
        and dtype.isnative
        and depth == b_depth > 0
        and len(a_stack) <= 2 >= len(b_stack)
    ):
        return by_library(a, b, out)
    if dtype.itemsize not in b.strides[-2:]:
        b = np.ascontiguousarray(b)
    entry = kernels.product.entry(dtype, False)
    if not (a_stack or b_stack or out is not None) and a.flags.forc and b.flags.forc:
        # The kernel for two matrices is much quicker to call.
        out, flips = np.empty((rows, columns), dtype), [not x.flags.c_contiguous for x in (a, b)]
        a, b = a.T if flips[0] else a, b.T if flips[1] else b
        kernels.product.matrices(entry, backend.mailbox, a, b, out, *flips)
        return out
    stack = np.broadcast_shapes(tuple(a_stack), tuple(b_stack)) if a_stack != b_stack else a_stack
    out = np.empty((*stack, rows, columns), dtype) if out is None else out
    lead = (1, 1, *stack)[-2:]
    operands = (_stacked(x, lead) for x in (a, b, out))
    kernels.product.stacks(entry, backend.mailbox, *operands)
    return out


def by_library(a: Array, b: Array, out: Array | None = None) -> Array:
    """Multiply with cuBLAS, or with NumPy's or CuPy's own `matmul`."""
    xp = namespace(a)
    is_usual = type(a) is type(b) and a.dtype == b.dtype and a.dtype.char in "fd"
    if xp is not np and is_usual and a.size and b.size and a.shape[-1] == b.shape[-2]:
        return cublas.product(a, b, out)
    return xp.matmul(a, b, out=out)


def _stacked(x: Array, lead: tuple[int, ...]) -> Array:
    """View matrices as [P, Q, rows, columns], with `lead` as P and Q."""
    x = x[(None,) * (4 - x.ndim)]
    return x if x.shape[:2] == lead else np.broadcast_to(x, lead + x.shape[2:])


def product_entry(dtype: Any, by_table: bool = False) -> int:
    """Give the address of the compiled product, for kernels that multiply by themselves.

    It is 0 where the processor has no code for that.
    """
    backend = active_backend()
    return int(kernels.product.entry(dtype, by_table)) if backend and backend.owns_products else 0


def total(x: Array, axis: Any = None, keepdims: bool = False, mean: bool = False) -> Array:
    """Compute `x.sum(axis)`, or `x.mean(axis)`."""
    if namespace(x) is not np and x.dtype.char in "fd" and x.size:
        backend, every = active_backend(), range(x.ndim)
        axes = tuple(sorted(every if axis is None else normalize_axis_tuple(axis, x.ndim)))
        scale = 1 / math.prod(x.shape[k] for k in axes) if mean else 1.0
        if backend and backend.fused and (y := sums.sum_over(x, axes, scale)) is not None:
            return y if keepdims else y.squeeze(axes)
    return (x.mean if mean else x.sum)(axis=axis, keepdims=keepdims)


def plus(a: Array, b: Array) -> Array:
    """Compute a + b. Of a large sum, each thread takes the part that it has in its cache."""
    backend = active_backend()
    if (
        backend
        and backend.owns_products
        and type(a) is type(b) is np.ndarray
        and a.size >= _WORTH_SHARING
        and (a.shape, a.dtype) == (b.shape, b.dtype)
        and a.dtype in (np.float32, np.float64)
    ):
        y = aligned_empty(a.shape, a.dtype)
        kernels.channels.add(backend.mailbox, a.ravel(), b.ravel(), y.ravel())
        return y
    return a + b
