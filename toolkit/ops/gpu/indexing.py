"""Embeddings on the GPU."""

from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.autodiff.tape import Out
from toolkit.backend import Array, may_read
from toolkit.backend.cuda.launching import WARP, empty, kernels_in, packed, result_like
from toolkit.backend.cuda.ranges import device_note
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.ops.shapes import index, indices_along

# The columns of a table that one warp of `add_rows` owns.
_STRETCH = 4 * WARP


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
        given = packed(dy, x), key, key.size, length, width, dx
        kernels.over_rows("add_rows", stretches, WARP, *given)
        return dx

    return y, lambda dy: (lambda out: for_table(dy, out),)
