"""Dropout with a mask that is a function of a key and of each example's place in its batch."""

import math
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, fused, op
from toolkit.backend import Array, namespace, random
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous
from toolkit.errors import UserError
from toolkit.ops.arithmetic import floating


def threshold_of(p: float) -> np.uint64:
    """Give the 64-bit draw below which an element is dropped with probability p."""
    if not 0 <= p < 1:
        raise UserError(f"expected a number of at least 0 and below 1, got {p}.", "p")
    return np.uint64(int(p * 2**64))


@op
@has_cuda_kernel
def dropout(x: Operand, p: float, key: int, first_example: int = 0) -> Differentiated:
    """Zero each element with probability p, and divide the rest by 1 − p.

    Args:
        x: The input, [N, ...].
        p: The probability that an element is zeroed, at least 0 and below 1.
        key: An integer random key. The same key gives the same mask.
        first_example: The index of `x[0]` in the whole batch, when x is a micro-batch.
    """
    x = floating(x)
    draws = random.bits(key, x.size, first_example * math.prod(x.shape[1:]), namespace(x))
    mask = (draws >= threshold_of(p)).reshape(x.shape) * x.real.dtype.type(1 / (1 - p))
    return x * mask, lambda dy: (dy * mask,)


def drawn_mask(size: int, p: float, key: Any, start: int) -> Array:
    """Draw the mask of `size` elements with the CPU's job, from the position `start` on."""
    kept, keys = aligned_empty((size,), np.uint8), np.asarray(key, np.uint64).reshape(1)
    kernels.dropout.draw(parts_for(4 * size), keys, start, threshold_of(p), kept)
    return kept


@fused(dropout, launches=True)
def _dropout_fused(x: Array, p: float, key: int, first_example: int = 0) -> Differentiated:
    shape, dtype = x.shape, x.dtype
    kept = drawn_mask(x.size, p, key, first_example * math.prod(shape[1:]))

    def apply(values: Array) -> Array:
        values, y = contiguous(values, dtype).ravel(), aligned_empty(shape, dtype)
        kernels.dropout.drop(parts_for(y.size), values, kept, dtype.type(1 / (1 - p)), y.ravel())
        return y

    return apply(x), lambda dy: (apply(dy),)
