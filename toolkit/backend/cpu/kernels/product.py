"""Matrix products on the thread pool.

A training step's matrices are too small for a BLAS: it copies both operands, and its own threads
compete with the kernels between products. Here the right operand is packed a panel at a time, and
the left one only where that pays. Each element is summed in the order of the shared axis, so the
result is the same bits on any number of threads.

A matrix is (address, stride of its rows, stride of its columns), in bytes. A `method` is the
address of five words: the entries of a `packing` and of a `strip`, the bytes of an element, the
factors in a packed element, and whether a's and c's strides are the addresses of tables of offsets.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics import tiles
from toolkit.backend.cpu.intrinsics.calls import address, call, pointer, portion
from toolkit.backend.cpu.intrinsics.scalar import inlined
from toolkit.backend.cpu.intrinsics.tiles import PITCH
from toolkit.backend.cpu.intrinsics.vectors import VECTOR_BYTES as BYTES
from toolkit.backend.cpu.processor import processor
from toolkit.backend.products import ADD, LOWER, PACKED, RELU

SHAPES = processor().tiles
ROWS, SHORT_ROWS = SHAPES[0][1], 4
DEPTH = 128 if BYTES == 64 else 256
"""The rows of a packed panel, which stays in the first-level cache."""
BLOCK = 192
"""The rows of the left operand that stay in the second-level cache: a multiple of any lanes."""

_WORTH_PACKING, _CACHED_BYTES = 8, 1 << 17
_own_panel, _own_block = tiles.on_stack(2 * DEPTH * PITCH), tiles.on_stack(BLOCK * (8 * DEPTH + 64))


def multiply_stacks(
    method: int, matrices: Any, stack: Any, sizes: Any, flags: int, bias: int, part: int, parts: int
) -> None:
    """Compute c = a·b + bias. a and b have a contiguous axis, and c's rows are contiguous.

    `stack` has the sizes of two leading axes, then each matrix's strides along them. `sizes` is
    (rows, columns, depth), and `bias` is an address or 0.
    """
    (a, b, c), (m, n, k), count = matrices, sizes, stack[0] * stack[1]
    how, spaces = pointer(method, np.int64), (_own_block((0,)), _own_panel((0,)))
    panels, ways = (n * how[2] + PITCH - 1) // PITCH, (parts + count - 1) // count
    # Parts split the longer side, since each packs all that it needs of the other.
    by_panel = n >= m * (1 if a[2] == how[2] else 4) and (panels % ways == 0 or panels >= 4 * ways)
    first, last = portion(count * ways, part, parts)
    for task in range(first, last):
        p, q, way = task // ways // stack[1], task // ways % stack[1], task % ways
        own_a = a[0] + p * stack[2] + q * stack[3], a[1], a[2]
        own_b = b[0] + p * stack[4] + q * stack[5], b[1], b[2]
        own_c = c[0] + p * stack[6] + q * stack[7], c[1], c[2]
        (top, lowest), (begin, end) = portion(m, way, ways), portion(panels, 0, 1)
        if flags & LOWER:  # These bands of a triangle have equal areas.
            top, lowest = int(m * np.sqrt(way / ways)), int(m * np.sqrt((way + 1) / ways))
        elif by_panel:
            top, lowest, (begin, end) = 0, m, portion(panels, way, ways)
        start = 0
        while top < lowest:
            bottom = top + _evenly(lowest - top, BLOCK, ROWS)
            stop = start + _evenly(k - start, DEPTH * how[3], 2 * BYTES // how[2])
            following = (top, stop) if stop < k else (bottom, 0)
            reach = (bottom * how[2] + PITCH - 1) // PITCH if flags & LOWER else end
            ranges = (top, bottom, lowest), (begin, reach), (start, stop)
            _multiply_block(
                how, (own_a, own_b, own_c), sizes, ranges, following, flags, bias, spaces
            )
            top, start = following


@inlined()
def _evenly(count: int, most: int, unit: int) -> int:
    """Give the size of the next piece of `count` things, so that no piece is left very small."""
    if count <= most:
        return count
    return most if count >= 2 * most else (count + 2 * unit - 1) // (2 * unit) * unit


@inlined()
def _multiply_block(
    how: Any,
    matrices: Any,
    sizes: Any,
    ranges: Any,
    following: Any,
    flags: int,
    bias: int,
    spaces: Any,
) -> None:
    """Multiply one block of a by some panels of b, and meanwhile prefetch the `following` block.

    `ranges` has those of the rows (and where this part's end), of the panels and of the depth.
    """
    (a, b, c), (m, n, k), (block, space) = matrices, sizes, spaces
    (top, bottom, lowest), (begin, end), (start, stop) = ranges
    pack, size, fold, by_table = how[0], how[2], how[3], how[4]
    across, depth, count = PITCH // size, stop - start, end - begin
    lefts = a[0] + top * a[1] + start * a[2], a[1], a[2]
    if by_table:
        lefts = a[0], a[1] + 8 * top, a[2] + 8 * start
    # Rows that are a power of two apart compete for the same few places in the cache.
    elif fold > 1 or (count >= _WORTH_PACKING and (a[2] != size or a[1] % 2048 == 0)):
        line = DEPTH * fold * size + 64
        call(pack, (lefts, bottom - top, depth, block, line, 1))
        lefts = block, line, size
    corner = a[0] + following[0] * a[1] + following[1] * a[2]
    rows = 0 if by_table or m * k * size <= _CACHED_BYTES else min(BLOCK, lowest - following[0])
    next_block = _runs((corner, a[1], a[2]), rows, min(DEPTH * fold, k - following[1]), size)
    for turn in range(count):
        left = (begin + turn) * across
        columns, high = min(across, n - left), max(top, left) if flags & LOWER else top
        panel = source = b[0] + start * b[1] + left * b[2]
        if flags & PACKED:
            panel = b[0] + left * b[1] + start // fold * PITCH
        elif fold > 1 or b[2] != size or b[1] != PITCH or columns != across:
            panel = space
            call(pack, (source, b[1], b[2], depth, columns, panel, PITCH, 0))
        is_cold = panel == space and turn + 1 < count and k * n * size > _CACHED_BYTES
        next_panel = _runs((source + across * b[2], b[1], b[2]), depth * is_cold, across, size)
        first, last = portion(next_block[2], turn, count)
        of_block = next_block[0] + first * next_block[1], next_block[1], last - first, next_block[3]
        operand = lefts[0] + (high - top) * lefts[1], lefts[1], lefts[2]
        result = (
            (c[0] + left * size, c[1] + 8 * top)
            if by_table
            else (c[0] + high * c[1] + left * size, c[1])
        )
        shift, relu = (bias and bias + left * size, flags & RELU) if stop == k else (0, 0)
        shape, ending = (
            (bottom - high, columns, (depth + fold - 1) // fold),
            (start + (flags & ADD), shift, relu),
        )
        call(how[1], (operand, panel, result, shape, ending, next_panel, of_block))


@inlined()
def _runs(x: Any, rows: int, columns: int, size: int) -> tuple[int, int, int, int]:
    """Describe a block for prefetching: its address, and its runs' gap, number and bytes."""
    if x[2] == size:
        return x[0], x[1], rows, columns * size
    return x[0], x[2], columns if rows else 0, rows * size


def strip(size: int, by_table: bool, in_pairs: bool) -> Callable[..., None]:
    """Make the job that multiplies some rows by one panel, with the tiles that suit its shape."""
    wide, short, middle, narrow = (
        tiles.column_of_tiles(size, *shape, by_table, in_pairs)
        for shape in (SHAPES[0], (SHAPES[0][0], SHORT_ROWS), *SHAPES[-2:])
    )
    lanes, has_middle, narrower = BYTES // size, len(SHAPES) > 2, SHAPES[1][0] * BYTES // size

    def multiply_strip(
        a: Any, panel: int, c: Any, shape: Any, rest: Any, part: int, parts: int
    ) -> None:
        """`tiles.column_of_tiles` describes the arguments."""
        rows, columns, depth = shape
        if columns <= lanes:
            narrow((*a, panel, *c, *shape, *rest))
            return
        if has_middle and columns <= narrower:
            middle((*a, panel, *c, *shape, *rest))
            return
        # Short tiles take the last rows, where a tall one would be a third empty or more.
        spare, low = -rows % ROWS, rows
        if spare >= ROWS - SHORT_ROWS:
            low -= rows % ROWS + ROWS * (spare >= SHORT_ROWS and rows > ROWS)
        if low:
            wide((*a, panel, *c, low, columns, depth, *rest))
        if low < rows:
            lower_a = (a[0], a[1] + 8 * low, a[2]) if by_table else (a[0] + low * a[1], a[1], a[2])
            lower_c = (c[0], c[1] + 8 * low) if by_table else (c[0] + low * c[1], c[1])
            short((*lower_a, panel, *lower_c, rows - low, columns, depth, *rest[:3], *_NO_PREFETCH))

    return multiply_strip


_NO_PREFETCH = (0,) * 8


def pack_panels(method: int, b: Any, shape: Any, panels: Array, part: int, parts: int) -> None:
    """Pack all panels of a right operand."""
    (first, last), across = portion(len(panels), part, parts), panels.shape[2]
    for number in range(first, last):
        source, columns = b[0] + number * across * b[2], min(across, shape[1] - number * across)
        given = source, b[1], b[2], shape[0], columns, address(panels[number]), PITCH, 0
        call(pointer(method, np.int64)[0], given)


@inlined()
def matrix(array: Array, down: int, across: int) -> Any:
    """Describe a matrix, from its strides in elements."""
    return address(array), down * array.itemsize, across * array.itemsize


@inlined()
def in_panels(panels: Array) -> Any:
    """Describe a matrix that `products.packed` has made, for a product with the flag PACKED."""
    return address(panels), panels.shape[1] * panels.itemsize, 0


@inlined()
def multiply(entries: Any, a: Any, b: Any, c: Any, sizes: tuple[int, int, int], flags: int) -> None:
    """Compute c = a·b within a job, for `sizes` (rows, columns, depth).

    `entries` starts with that of `multiply_stacks` and a method.
    """
    call(entries[0], (entries[1], a, b, c, (1, 1, 0, 0, 0, 0, 0, 0), sizes, flags, 0))
