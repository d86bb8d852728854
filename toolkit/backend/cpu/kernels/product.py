"""Matrix products on the thread pool.

A training step's matrices are too small for a BLAS: it copies both operands, and its own threads
compete with the kernels between products. Here the right operand is packed a panel at a time, and
the left one only where that pays. Each element is summed in the order of the shared axis, so the
result is the same bits on any number of threads.

A matrix is (address, stride of its rows, stride of its columns), in bytes. `entries` has the
addresses of a `product` and of a `packing`.
"""

from collections.abc import Callable
from typing import Any

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics import tiles
from toolkit.backend.cpu.intrinsics.calls import address, call, portion
from toolkit.backend.cpu.intrinsics.scalar import inlined
from toolkit.backend.cpu.intrinsics.tiles import PITCH
from toolkit.backend.cpu.intrinsics.vectors import VECTOR_BYTES as BYTES
from toolkit.backend.cpu.processor import processor
from toolkit.backend.products import ADD, LOWER, PACKED, RELU

SHAPES = processor().tiles
(WIDE, WIDE_ROWS), (MIDDLE, MIDDLE_ROWS), (NARROW, NARROW_ROWS) = SHAPES[0], *SHAPES[-2:]
SHORT_ROWS = 4
DEPTH = 128 if BYTES == 64 else 256
"""The rows of a packed panel, which stays in the first-level cache."""
BLOCK = 192
"""The rows of the left operand that stay in the second-level cache."""
_WORTH_PACKING = 8
_CACHED_BYTES = 1 << 17


def product(size: int, by_table: bool, in_pairs: bool) -> Callable[..., None]:
    """Make the job that computes c = a·b, for elements of `size` bytes.

    With `by_table`, the strides of a and c are the addresses of tables of offsets. `in_pairs`, the
    factors are rounded to bfloat16. a and b have a contiguous axis, and c's rows are contiguous.
    """
    lanes, across, fold = BYTES // size, PITCH // size, 2 if in_pairs else 1
    most = DEPTH * fold
    line = most * size + 64  # Of a packed a. The extra keeps its rows in different cache sets.
    wide, short, middle, narrow = (
        tiles.column_of_tiles(size, *shape, by_table, in_pairs)
        for shape in (SHAPES[0], (WIDE, SHORT_ROWS), *SHAPES[-2:])
    )
    own_panel, own_block = tiles.on_stack(most * PITCH), tiles.on_stack(BLOCK * line)
    has_middle = MIDDLE < WIDE
    narrower = (MIDDLE if has_middle else NARROW) * lanes

    def multiply(
        pack: int,
        matrices: Any,
        stack: Any,
        sizes: Any,
        flags: int,
        bias: int,
        part: int,
        parts: int,
    ) -> None:
        """`stack` has the sizes of two leading axes, then each matrix's strides along them.

        `sizes` is (rows, columns, depth), and `bias` is an address or 0.
        """
        (a, b, c), (m, n, k), count = matrices, sizes, stack[0] * stack[1]
        panels, ways = (n + across - 1) // across, (parts + count - 1) // count
        # Threads split the longer side, since each packs all that it needs of the other.
        by_panel = n >= m and (panels % ways == 0 or panels >= 4 * ways)
        # Of a triangle, later panels have fewer rows. So threads take them in turn.
        step = ways if flags & LOWER else 1
        space, block = own_panel((0,)), own_block((0,))
        # Rows that are a power of two apart compete for the same few places in the cache.
        packs_a = in_pairs or (panels >= _WORTH_PACKING and (a[2] != size or a[1] % 2048 == 0))
        is_straight = b[2] == size
        first, last = portion(count * ways, part, parts)
        for task in range(first, last):
            p, q, way = task // ways // stack[1], task // ways % stack[1], task % ways
            a0, b0 = a[0] + p * stack[2] + q * stack[3], b[0] + p * stack[4] + q * stack[5]
            c0 = c[0] + p * stack[6] + q * stack[7]
            (upper, lower), begin, end = portion(m, way, ways), 0, panels
            if flags & LOWER:
                upper, lower, begin = 0, m, way
            elif by_panel:
                upper, lower, (begin, end) = 0, m, portion(panels, way, ways)
            top = upper
            while top < lower:
                bottom, start = top + _evenly(lower - top, BLOCK, WIDE_ROWS), 0
                while start < k:
                    depth = _evenly(k - start, most, 2 * lanes)
                    if by_table:
                        lefts = a0, a[1] + 8 * top, a[2] + 8 * start
                    else:
                        lefts = a0 + top * a[1] + start * a[2], a[1], a[2]
                        if packs_a:
                            call(pack, (lefts, bottom - top, depth, block, line, 1))
                            lefts = block, line, size
                    for left in range(begin * across, end * across, step * across):
                        columns, source = min(across, n - left), b0 + start * b[1] + left * b[2]
                        high = max(top, left) if flags & LOWER else top
                        if high >= bottom:
                            break
                        panel, ahead = space, source + step * across * b[2]
                        if flags & PACKED:
                            panel, ahead = b0 + left * b[1] + start // fold * PITCH, 0
                        elif is_straight and b[1] == PITCH == columns * size and not in_pairs:
                            panel, ahead = source, 0
                        else:
                            call(pack, (source, b[1], b[2], depth, columns, space, PITCH, 0))
                        if (
                            left + step * across >= min(n, end * across)
                            or k * n * size <= _CACHED_BYTES
                        ):
                            ahead = 0
                        is_last = start + depth == k
                        shift = bias + left * size if is_last and bias != 0 else 0
                        ending = start + (flags & ADD), shift, flags & RELU if is_last else 0
                        lines = (
                            (b[1], depth, PITCH) if is_straight else (b[2], across, depth * size)
                        )
                        rest = (columns, (depth + fold - 1) // fold, *ending, ahead, *lines)
                        # Short tiles take the last rows, where a tall one would be half empty.
                        rows, spare = bottom - high, (high - bottom) % WIDE_ROWS
                        low = bottom
                        if columns > narrower and spare >= WIDE_ROWS - SHORT_ROWS:
                            low -= rows % WIDE_ROWS + WIDE_ROWS * (
                                spare >= SHORT_ROWS and rows > WIDE_ROWS
                            )
                        for i, j in ((high, low), (low, bottom)):
                            if by_table:
                                operand = lefts[0], lefts[1] + 8 * (i - top), lefts[2]
                                result = c0 + left * size, c[1] + 8 * i
                            else:
                                operand = lefts[0] + (i - top) * lefts[1], lefts[1], lefts[2]
                                result = c0 + i * c[1] + left * size, c[1]
                            arguments = (*operand, panel, *result, j - i, *rest)
                            if i == j:
                                continue
                            if columns <= lanes:
                                narrow(arguments)
                            elif has_middle and columns <= narrower:
                                middle(arguments)
                            elif i == low:
                                short(arguments)
                            else:
                                wide(arguments)
                    start += depth
                top = bottom

    return multiply


@inlined()
def _evenly(count: int, most: int, unit: int) -> int:
    """Give the size of the next piece of `count` things, so that no piece is left very small."""
    if count <= most:
        return count
    return most if count >= 2 * most else (count + 2 * unit - 1) // (2 * unit) * unit


def whole_packing(size: int) -> Callable[..., None]:
    """Make the job that packs all panels of a right operand, for elements of `size` bytes."""
    across = PITCH // size

    def pack_all(pack: int, b: Any, shape: Any, panels: Array, part: int, parts: int) -> None:
        first, last = portion(len(panels), part, parts)
        for number in range(first, last):
            source, columns = b[0] + number * across * b[2], min(across, shape[1] - number * across)
            to = address(panels) + number * panels.strides[0]
            call(pack, (source, b[1], b[2], shape[0], columns, to, PITCH, 0))

    return pack_all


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
    """Compute c = a·b within a job, for `sizes` (rows, columns, depth)."""
    call(entries[0], (entries[1], a, b, c, (1, 1, 0, 0, 0, 0, 0, 0), sizes, flags, 0))
