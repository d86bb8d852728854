"""Sums over axes that keep the whole GPU busy.

CuPy gives each group of results to one block, so a long sum with few results takes one of the
device's multiprocessors.
"""

import math

from toolkit.backend.arrays import Array, namespace
from toolkit.backend.cuda.launching import columns_of, kernels_in, packed

_SHORT = 64


def sum_over(x: Array, axes: tuple[int, ...], scale: float = 1.0) -> Array | None:
    """Sum a real array over rising axes, which stay with size 1, and multiply by `scale`.

    It is None for a sum so short that CuPy's own is as good.
    """
    if math.prod(x.shape[axis] for axis in axes) < _SHORT:
        return None
    xp, left = namespace(x), set(axes)
    while left:
        # Neighbouring axes are summed together. One of size 1 between them does not part them.
        first = last = min(left)
        while last + 1 < x.ndim and (last + 1 in left or x.shape[last + 1] == 1):
            last += 1
        left -= set(range(first, last + 1))
        rows, inner = math.prod(x.shape[first : last + 1]), math.prod(x.shape[last + 1 :])
        y = xp.empty((*x.shape[:first], *[1] * (last + 1 - first), *x.shape[last + 1 :]), x.dtype)
        sum_rows_into(y, packed(x), rows, inner, 1.0 if left else scale)
        x = y
    return x


def sum_rows_into(y: Array, x: Array, rows: int, inner: int, scale: float = 1.0) -> None:
    """Sum x, taken as [outer, rows, inner], over its rows. Both arrays are contiguous."""
    columns = columns_of(rows, y.size, inner)
    kernels_in("arrays", x).over_columns("sum_rows", columns, x, inner, scale, y)
