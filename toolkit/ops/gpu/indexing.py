"""Embeddings on the GPU."""

from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.autodiff.tape import Out
from toolkit.backend import Array, may_read
from toolkit.backend.cuda.launching import WARP, empty, kernels_in, packed, result_like
from toolkit.backend.cuda.ranges import device_note
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.backend.cuda.sums import sum_rows_into
from toolkit.ops.shapes import index, indices_along

# The columns of a table that one warp of `add_rows` owns.
_STRETCH = 4 * WARP
_MANY_INDICES, _SHORTEST_PART, _BUSY_WARPS = 2048, 128, 8192


def _tables(draw: Draw) -> list[tuple[Any, ...]]:
    return [(draw(7, _STRETCH + 5), (3 * draw(5, 19)).astype(np.int64).clip(-7, 6))]


@cuda_kernel(index, _tables)
def _rows(x: Array, key: Any) -> Differentiated | None:
    """Take rows of a table, as an embedding does.

    CuPy's `add.at` would sum the gradient in an order that varies.
    """
    if not (x.ndim == 2 and type(key) is type(x) and key.dtype == np.int64):
        return None
    kernels, key, (length, width) = kernels_in("sequences", x), packed(key), x.shape
    allowed, y = indices_along(0, length), empty(x, *key.shape, width)
    if may_read(key):
        allowed.check(key)
    given = packed(x), key, length, device_note(), allowed.code, y.size, width, y
    kernels.over_elements("take_rows", y.size, *given)

    def for_table(dy: Array, out: Out) -> Array:
        dx, stretches = result_like(x, out), length * -(-width // _STRETCH)
        parts = max(1, min(_BUSY_WARPS // stretches, key.size // _SHORTEST_PART))
        tables = dx if key.size < _MANY_INDICES or parts == 1 else empty(x, parts, *x.shape)
        parts = tables.size // dx.size
        given = packed(dy, x), key, key.size, length, width, parts, tables
        kernels.over_rows("add_rows", parts * stretches, WARP, *given)
        if parts > 1:
            sum_rows_into(dx, tables, parts, dx.size)
        return dx

    return y, lambda dy: (lambda out: for_table(dy, out),)
