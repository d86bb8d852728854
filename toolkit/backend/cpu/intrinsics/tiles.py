"""The vector code of a matrix product, written as LLVM instructions.

Numba's loop vectoriser will not keep a tile of sums in registers, and that is all the speed of a
product. Addresses and strides here are integers, in bytes.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from toolkit.backend.cpu.intrinsics import bfloat16
from toolkit.backend.cpu.intrinsics.calls import I32, I64, llvm, primitive
from toolkit.backend.cpu.intrinsics.vectors import VECTOR_BYTES, Vectors
from toolkit.backend.cpu.processor import processor

PITCH = processor().tiles[0][0] * VECTOR_BYTES
"""The bytes of a packed panel's row."""


def column_of_tiles(itemsize: int, width: int, height: int, by_table: bool, in_pairs: bool) -> Any:
    """Make the micro-kernel of a product, whose tiles have `height` rows and `width` vectors.

    It computes c = a·panel, or c += a·panel. Then it adds any `bias`, and with `relu` applies that.
    With `by_table`, each stride of a and c is the address of a table of offsets. `in_pairs`, each
    element of a and of the panel is two bfloat16 factors. Meanwhile it prefetches two blocks, each
    given as (address, the gap between its contiguous runs, their number, their bytes).
    """

    @primitive(numba.void, 20)
    def multiply(builder: Any, *arguments: Any) -> None:
        a, a_row, a_column, panel, c, c_row, rows, columns, depth = arguments[:9]
        add, bias, relu = arguments[9:12]
        v = Vectors(builder, itemsize)
        along, last = v.look_up if by_table else v.offset, builder.sub(rows, I64(1))
        masks = [v.mask(j, columns) for j in range(width)]
        count = builder.add(builder.udiv(last, I64(height)), I64(1))
        fetches = [
            (start, gap, runs, length, builder.add(builder.udiv(runs, count), I64(1)))
            for start, gap, runs, length in (arguments[12:16], arguments[16:])
        ]
        with _loop(builder, I64(0), count) as number:
            for start, gap, runs, length, each in fetches:
                begin = builder.mul(number, each)
                with _loop(builder, begin, v.at_most(builder.add(begin, each), runs)) as run:
                    _prefetch_lines(builder, v.offset(start, gap, run), length)
            # Rows beyond the last repeat it, and so write the same values to the same place.
            places = [v.at_most(v.offset(I64(i), height, number), last) for i in range(height)]
            targets = [
                [v.offset(along(c, c_row, place), VECTOR_BYTES, j) for j in range(width)]
                for place in places
            ]
            sums = _first_sums(v, targets, masks, add)
            starts = [_opaque(builder, along(a, a_row, place)) for place in places]
            with _loop(builder, I64(0), depth) as k:
                line = v.offset(panel, PITCH, k)
                column = _opaque(builder, along(I64(0), a_column, k))
                rights = [v.load_all(v.offset(line, VECTOR_BYTES, j)) for j in range(width)]
                lefts = [
                    v.splat(builder.load(v.pointer(builder.add(start, column), v.scalar)))
                    for start in starts
                ]
                (bfloat16 if in_pairs else Vectors).add_products(v, lefts, rights, sums)
            _finish(v, sums, masks, bias, relu)
            cells = (zip(*row, masks, strict=True) for row in zip(sums, targets, strict=True))
            stores = [(builder.load(total), to, mask) for row in cells for total, to, mask in row]
            _store_all(v, stores, masks[-1])

    return multiply


@contextmanager
def _loop(builder: Any, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
    with cgutils.for_range_slice(builder, start, stop, I64(step), I64) as (index, _):
        yield index


def _opaque(builder: Any, value: Any) -> Any:
    """Hide a value's origin, or LLVM counts up each row's address, and runs out of registers."""
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [value], False)


def _is_set(builder: Any, value: Any) -> Any:
    return builder.icmp_signed("!=", value, I64(0))


def _first_sums(
    v: Vectors, targets: list[list[Any]], masks: list[Any], add: Any
) -> list[list[Any]]:
    """Emit the start of a tile's sums: zeros, or with `add`, what is at their targets."""
    builder = v.builder
    sums = [[cgutils.alloca_once_value(builder, v.zero) for _ in row] for row in targets]
    with builder.if_else(_is_set(builder, add)) as (adding, starting):
        with adding:
            for totals, row in zip(sums, targets, strict=True):
                for total, target, mask in zip(totals, row, masks, strict=True):
                    builder.store(v.load(target, mask), total)
        with starting:
            for row in targets:
                for target in row[:: 64 // VECTOR_BYTES]:
                    _prefetch(builder, target, 3)
    return sums


def _finish(v: Vectors, sums: list[list[Any]], masks: list[Any], bias: Any, relu: Any) -> None:
    """Emit the bias and the ReLU, while a tile's sums are still in registers."""
    builder = v.builder
    with builder.if_then(_is_set(builder, bias)):
        for j, mask in enumerate(masks):
            shift = v.load(v.offset(bias, VECTOR_BYTES, j), mask)
            for row in sums:
                builder.store(builder.fadd(builder.load(row[j]), shift), row[j])
    with builder.if_then(_is_set(builder, relu)):
        for total in itertools.chain(*sums):
            is_off = builder.fcmp_ordered("<=", z := builder.load(total), v.zero)
            builder.store(builder.select(is_off, v.zero, z), total)


def _store_all(v: Vectors, stores: list[tuple[Any, Any, Any]], last_mask: Any) -> None:
    """Emit masked stores, and a quicker way for when `last_mask` selects every lane."""
    bits = v.builder.bitcast(last_mask, ir.IntType(v.lanes))
    with v.builder.if_else(v.builder.icmp_signed("==", bits, bits.type(-1)), True) as (whole, part):
        with whole:
            for value, address, _ in stores:
                v.builder.store(value, v.pointer(address), align=1)
        with part:
            for each in stores:
                v.store(*each)


def _prefetch(builder: Any, address: Any, level: int) -> None:
    place = builder.inttoptr(address, cgutils.voidptr_t)
    llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, I32(0), I32(level), I32(1))


def _prefetch_lines(builder: Any, start: Any, length: Any) -> None:
    """Emit a loop that asks for some bytes to be brought into the second-level cache."""
    with _loop(builder, I64(0), length, 64) as byte:
        _prefetch(builder, builder.add(start, byte), 2)


def copier(itemsize: int) -> Any:
    """Make the function that copies one vector of a row, with zeros beyond `count` elements."""

    @primitive(numba.void, 3)
    def copy(builder: Any, source: Any, count: Any, to: Any) -> None:
        v = Vectors(builder, itemsize)
        builder.store(v.load(source, v.mask(0, count)), v.pointer(to), align=1)

    return copy


def transposer(itemsize: int, exact: bool = False) -> Any:
    """Make the function that transposes a square of up to `rows` rows and `count` elements.

    It writes a whole square, unless it is to be `exact`.
    """

    @primitive(numba.void, 6)
    def transpose(
        builder: Any, source: Any, stride: Any, rows: Any, count: Any, to: Any, to_stride: Any
    ) -> None:
        v = Vectors(builder, itemsize)

        def emit(read: Callable[[int], Any], write: Callable[[Any, int], None]) -> None:
            for i, vector in enumerate(v.transposed([read(i) for i in range(v.lanes)])):
                write(vector, i)

        def write_all(vector: Any, i: int) -> None:
            builder.store(vector, v.pointer(v.offset(to, to_stride, i)), align=1)

        def write_some(vector: Any, i: int) -> None:
            with builder.if_then(builder.icmp_signed("<", I64(i), count)):
                v.store(vector, v.offset(to, to_stride, i), v.mask(0, rows))

        fills = (builder.icmp_signed(">=", each, I64(v.lanes)) for each in (rows, count))
        with builder.if_else(builder.and_(*fills), True) as (whole, part):
            with whole:
                emit(lambda i: v.load_all(v.offset(source, stride, i)), write_all)
            with part:
                last, mask = builder.sub(rows, I64(1)), v.mask(0, count)
                emit(
                    lambda i: v.load(v.offset(source, stride, v.at_most(i, last)), mask),
                    write_some if exact else write_all,
                )

    return transpose


@primitive(numba.void, 5)
def pair_rows(builder: Any, upper: Any, count: Any, lower: Any, lower_count: Any, to: Any) -> None:
    """Pair a vector with the one below it. Each has zeros beyond its count of elements."""
    v = Vectors(builder, 4)
    pairs = bfloat16.paired(
        v, v.load(upper, v.mask(0, count)), v.load(lower, v.mask(0, lower_count))
    )
    builder.store(pairs, v.pointer(to), align=1)


@primitive(numba.void, 3)
def pair_along(builder: Any, source: Any, count: Any, to: Any) -> None:
    """Pair the neighbours in two vectors of a row, with zeros beyond `count` elements."""
    v = Vectors(builder, 4)
    low, high = [v.load(v.offset(source, VECTOR_BYTES, j), v.mask(j, count)) for j in range(2)]
    evens, odds = (v.shuffle(low, high, [*range(first, 2 * v.lanes, 2)]) for first in range(2))
    builder.store(bfloat16.paired(v, evens, odds), v.pointer(to), align=1)


@primitive(numba.void, 3)
def round_some(builder: Any, source: Any, count: Any, to: Any) -> None:
    """Round up to a vector of float32 values to bfloat16, without pairing them."""
    v = Vectors(builder, 4)
    v.store(bfloat16.rounded(v, v.load(source, mask := v.mask(0, count))), to, mask)


def on_stack(size: int) -> Any:
    """Make the function that reserves bytes of its caller's stack, and gives their address."""

    @primitive(numba.int64, 1)
    def reserve(builder: Any, unused: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(ir.ArrayType(ir.IntType(8), size))
        space.align = 64
        return builder.ptrtoint(space, I64)

    return reserve
