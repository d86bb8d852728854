"""Matrix products by the fastest means that the active backend has."""

import functools
import struct
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array, address_of, aligned_empty, namespace
from toolkit.backend.cpu.jobs import Address, kernels, launch
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda import cublas
from toolkit.backend.device import active_backend
from toolkit.backend.elementwise import contiguous, copy_into
from toolkit.backend.recording import computed, current_recording
from toolkit.backend.threads import current_mailbox

ADD, RELU, LOWER, PACKED = (1 << k for k in range(4))
"""The flags of the CPU's product: add to c, end with a ReLU, skip what is above c's diagonal, and
take a b that `packed` has made."""

QUERIES_AT_ONCE = 32
"""The queries whose scores the CPU's attention multiplies out at a time."""

_CALL = struct.Struct("25q")
_METHODS: list[Array] = []
_NO_STACK = (1, 1, 0, 0, 0, 0, 0, 0)
# This many multiply-adds take about as long as one element of elementwise work.
_PRODUCTS_PER_ELEMENT = 8
_FEWEST_ROWS, _FEWEST_COLUMNS = 96, 64


def product(a: Array, b: Array, out: Array | None = None, symmetric: bool = False) -> Array:
    """Compute `a @ b` for operands of rank 2 or more. `out` must be contiguous in its last axis.

    If the result is known to be `symmetric`, the CPU computes only half of it.
    """
    (*a_stack, rows, depth), (*b_stack, b_depth, columns) = a.shape, b.shape
    fits = a.dtype == b.dtype and depth == b_depth and len(a_stack) <= 2 >= len(b_stack)
    if not (fits and a.size and b.size and owns_products(a.dtype)):
        if current_recording() is None:
            return by_library(a, b, out)
        (y,) = computed(lambda: [by_library(a, b)])
        return y if out is None else copy_into(out, y)
    stack = np.broadcast_shapes(tuple(a_stack), tuple(b_stack)) if a_stack != b_stack else a_stack
    out = aligned_empty((*stack, rows, columns), a.dtype) if out is None else out
    if not (symmetric and out.ndim == 2 and out.flags.c_contiguous):
        return multiply_into(out, a, b)
    multiply_into(out, a, b, LOWER)
    kernels.packing.mirroring.of(out.itemsize)(parts_for(out.size), out)
    return out


def multiply_into(c: Array, a: Array, b: Array, flags: int = 0, bias: Array = None) -> Array:
    """Compute c = a·b + bias with the CPU's own product, for stacks of up to two axes.

    This is the commonest job by far, so its call is packed here, in a tenth of the usual time.
    """
    size = c.itemsize
    a = a if size in a.strides[-2:] else contiguous(a)
    b = b if size in b.strides[-2:] else contiguous(b)
    (entry, method), sizes = product_entries(c.dtype), (*c.shape[-2:], a.shape[-1])
    parts = parts_for(c.size * sizes[2] // _PRODUCTS_PER_ELEMENT)
    if parts > 1 and c.ndim == 2:
        parts = min(
            parts,
            _most_parts(
                sizes[0], sizes[1], favours_rows=a.strides[1] != size or bool(flags & LOWER)
            ),
        )
    call = _CALL.pack(
        *(entry, parts, method, address_of(a), *a.strides[-2:], address_of(b), *b.strides[-2:]),
        *(address_of(c), *c.strides[-2:], *(_NO_STACK if c.ndim == 2 else _stack_of(a, b, c))),
        *(*sizes, flags, 0 if bias is None else address_of(bias)),
    )
    launch(call, (a, b, c) if bias is None else (a, b, c, bias))
    return c


def _most_parts(rows: int, columns: int, favours_rows: bool) -> int:
    """Limit a product's parts. Each packs one operand again, so needs enough of the other."""
    threads, slack = len(current_mailbox()), 4 if favours_rows else 1
    worth = rows // _FEWEST_ROWS if rows * slack > columns else columns // (_FEWEST_COLUMNS * slack)
    return threads * max(1, worth // threads)


def _stack_of(a: Array, b: Array, c: Array) -> tuple[int, ...]:
    """Give the sizes of c's two leading axes, and each operand's strides along them."""
    described = [*(1, 1, *c.shape[:-2])[-2:]]
    for x in (a, b, c):
        pairs = zip(x.shape[:-2], x.strides, strict=False)
        described += [0, 0, *(stride * (size > 1) for size, stride in pairs)][-2:]
    return tuple(described)


def packed(b: Array, by_table: bool = False) -> Array:
    """Pack a matrix once, for a kernel that multiplies by it many times with the flag PACKED."""
    (depth, columns), lanes = b.shape, processor().vector_bytes // b.itemsize
    across, b = processor().tiles[0][0] * lanes, b if b.itemsize in b.strides else contiguous(b)
    panels = aligned_empty((-(-columns // across), -(-depth // lanes) * lanes, across), b.dtype)
    method = product_entries(b.dtype, by_table)[1]
    kernels.product.pack_panels(
        parts_for(b.size), method, (Address(b), *b.strides), b.shape, panels
    )
    return panels


def product_entries(dtype: Any, by_table: bool = False) -> tuple[int, int]:
    """Give the CPU product's entry and the address of its method, for kernels that call them.

    A product `by_table` finds its rows and columns through tables of offsets, as a convolution's
    does. It never rounds its factors.
    """
    return _entries(dtype.itemsize, by_table, not by_table and rounds_factors(dtype))


@functools.cache
def _entries(size: int, by_table: bool, in_pairs: bool) -> tuple[int, int]:
    two, three = (0, 0), (0, 0, 0)
    pack = kernels.packing.packing.of(size, in_pairs).entry(three, two, two, 0)
    strip = kernels.product.strip.of(size, by_table, in_pairs).entry(
        three, 0, two, three, (0,) * 11
    )
    _METHODS.append(method := np.array([pack, strip, size, 1 + in_pairs, by_table], np.int64))
    entry = kernels.product.multiply_stacks.entry(0, (three,) * 3, _NO_STACK, three, 0, 0)
    return entry, address_of(method)


def owns_products(dtype: Any) -> bool:
    """Say whether the active backend multiplies this type with the CPU's own product."""
    backend = active_backend()
    return bool(backend and backend.owns_products and dtype.char in "fd" and dtype.isnative)


def rounds_factors(dtype: Any) -> bool:
    """Say whether products of this type take their factors in bfloat16."""
    backend = active_backend()
    return bool(backend and backend.matmul == "bfloat16" and dtype == np.float32)


def by_library(a: Array, b: Array, out: Array | None = None) -> Array:
    """Multiply with cuBLAS, or with NumPy's or CuPy's own `matmul`."""
    xp = namespace(a)
    is_usual = type(a) is type(b) and a.dtype == b.dtype and a.dtype.char in "fd"
    if xp is not np and is_usual and a.size and b.size and a.shape[-1] == b.shape[-2]:
        return cublas.product(a, b, out)
    if xp is np and is_usual and rounds_factors(a.dtype):
        a, b = to_bfloat16(a), to_bfloat16(b)
    return xp.matmul(a, b, out=out)


def to_bfloat16(x: Array) -> Array:
    """Round float32 values to the nearest bfloat16, with ties to even, and keep them as float32."""
    bits = x.view(np.uint32)
    nearest = (bits + (0x7FFF + (bits >> 16 & 1))) & 0xFFFF0000
    return np.where(np.isnan(x), x, nearest.view(np.float32))
