"""Copying a product's operands into the layouts that its tiles read. Addresses are in bytes."""

from collections.abc import Callable
from typing import Any

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics import tiles
from toolkit.backend.cpu.intrinsics.calls import address, copy_bytes, portion
from toolkit.backend.cpu.intrinsics.tiles import PITCH
from toolkit.backend.cpu.intrinsics.vectors import VECTOR_BYTES as BYTES


def packing(size: int, in_pairs: bool) -> Callable[..., None]:
    """Make the job that copies a block of a matrix, for elements of `size` bytes.

    The copy's rows are contiguous, and filled up to whole vectors. With `in_pairs`, neighbours
    along the shared axis are then rounded to bfloat16, and joined in one element.
    """
    lanes, copy, transpose = BYTES // size, tiles.copier(size), tiles.transposer(size)

    def pack(x: Any, shape: Any, to: Any, is_left: int, part: int, parts: int) -> None:
        """x is (address, stride of rows, stride of columns), and `to` is (address, stride)."""
        (source, down, across), (rows, columns), (target, pitch) = x, shape, to
        if across != size and columns > 1:
            for j in range(0, columns, lanes):
                for i in range(0, rows, lanes):
                    square, place = source + i * size + j * across, target + i * pitch + j * size
                    transpose((square, across, columns - j, rows - i, place, pitch))
            source, down = target, pitch
        elif not in_pairs and columns * size == pitch == PITCH:
            for i in range(rows):
                copy_bytes((target + i * PITCH, source + i * down, PITCH))
        elif not in_pairs and is_left:
            for i in range(rows):
                copy_bytes((target + i * pitch, source + i * down, columns * size))
        elif not in_pairs:
            for j in range(0, columns * size, BYTES):
                for i in range(rows):
                    copy((source + i * down + j, columns - j // size, target + i * pitch + j))
        if in_pairs:
            for i in range(rows if is_left else 0):
                for j in range(0, columns, 2 * lanes):
                    place = target + i * pitch + 2 * j
                    tiles.pair_along((source + i * down + j * size, columns - j, place))
            for i in range(0, 0 if is_left else rows, 2):
                for j in range(0, columns, lanes):
                    upper, place = source + i * down + j * size, target + i // 2 * pitch + j * size
                    below = columns - j if i + 1 < rows else 0
                    tiles.pair_rows((upper, columns - j, upper + down, below, place))

    return pack


def mirroring(size: int) -> Callable[..., None]:
    """Make the job that completes a symmetric matrix, for elements of `size` bytes."""
    lanes, transpose = BYTES // size, tiles.transposer(size, exact=True)

    def mirror(c: Array, part: int, parts: int) -> None:
        """Copy what is below the squares of the diagonal to its place above them."""
        start, pitch = address(c), c.strides[0]
        for band in range(part * 2 * lanes, len(c), parts * 2 * lanes):
            for i in range(band, len(c), lanes):
                for j in range(band, min(band + 2 * lanes, i), lanes):
                    source, to = start + i * pitch + j * size, start + j * pitch + i * size
                    transpose((source, pitch, len(c) - i, lanes, to, pitch))

    return mirror


def round_to_bfloat16(x: Array, y: Array, part: int, parts: int) -> None:
    """Round flat float32 values to bfloat16, and keep them as float32. y may be x."""
    first, last = portion((len(x) * 4 + BYTES - 1) // BYTES, part, parts)
    for start in range(first * BYTES, last * BYTES, BYTES):
        tiles.round_some((address(x) + start, len(x) - start // 4, address(y) + start))
