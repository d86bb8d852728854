"""LLVM's vector instructions, at this processor's width. Addresses and strides are in bytes."""

from typing import Any

from llvmlite import ir

from toolkit.backend.cpu.intrinsics.calls import I32, I64, llvm
from toolkit.backend.cpu.processor import processor

VECTOR_BYTES = processor().vector_bytes


class Vectors:
    """Emits LLVM vector instructions for one precision."""

    def __init__(self, builder: Any, itemsize: int) -> None:
        self.builder, self.itemsize, self.lanes = builder, itemsize, VECTOR_BYTES // itemsize
        self.scalar = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        self.type = ir.VectorType(self.scalar, self.lanes)
        self.zero = ir.Constant(self.type, None)

    def offset(self, address: Any, stride: Any, count: Any) -> Any:
        """Compute address + stride·count."""
        stride, count = (I64(each) if isinstance(each, int) else each for each in (stride, count))
        return self.builder.add(address, self.builder.mul(stride, count))

    def look_up(self, address: Any, table: Any, place: Any) -> Any:
        """Compute address + table[place], for a table of 64-bit offsets."""
        entry = self.builder.load(self.pointer(self.offset(table, 8, place), I64))
        return self.builder.add(address, entry)

    def at_most(self, number: Any, limit: Any) -> Any:
        number = I64(number) if isinstance(number, int) else number
        return self.builder.select(self.builder.icmp_signed("<", number, limit), number, limit)

    def pointer(self, address: Any, to: Any = None) -> Any:
        return self.builder.inttoptr(address, (to or self.type).as_pointer())

    def shuffle(self, a: Any, b: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, self.lanes), picks))

    def splat(self, value: Any) -> Any:
        """Make a vector with `value` in every lane."""
        empty = ir.Constant(ir.VectorType(value.type, self.lanes), ir.Undefined)
        return self.shuffle(
            self.builder.insert_element(empty, value, I32(0)), empty, [0] * self.lanes
        )

    def mask(self, vector: int, count: Any) -> Any:
        """Select the lanes of a row's `vector`-th vector that lie in its first `count` elements."""
        places = [vector * self.lanes + lane for lane in range(self.lanes)]
        limit = self.splat(self.builder.trunc(count, I32))
        return self.builder.icmp_signed("<", ir.Constant(limit.type, places), limit)

    def between(self, low: Any, high: Any) -> Any:
        """Select the lanes from `low` to before `high`."""
        return self.builder.and_(self.builder.not_(self.mask(0, low)), self.mask(0, high))

    def _call(self, name: str, returns: Any, *args: Any) -> Any:
        """Call an LLVM intrinsic, whose name has {} in place of the vector type."""
        name = name.format(f"v{self.lanes}f{8 * self.itemsize}")
        return llvm(self.builder, name, returns, *args)

    def load_all(self, address: Any) -> Any:
        return self.builder.load(self.pointer(address), align=1)

    def load(self, address: Any, mask: Any, otherwise: Any = None) -> Any:
        """Read the lanes that `mask` selects. The others are `otherwise`, by default 0."""
        pointer, otherwise = self.pointer(address), otherwise or self.zero
        return self._call("llvm.masked.load.{}.p0", self.type, pointer, I32(1), mask, otherwise)

    def store(self, value: Any, address: Any, mask: Any) -> None:
        """Write the lanes that `mask` selects."""
        builder, pointer = self.builder, self.pointer(address)
        masked = "llvm.masked.store.{}.p0", ir.VoidType(), value, pointer, I32(1), mask
        if VECTOR_BYTES == 64:
            self._call(*masked)
            return
        # On AMD's processors with AVX2 alone, a masked store takes as long as twenty others.
        bits = builder.bitcast(mask, ir.IntType(self.lanes))
        with builder.if_else(builder.icmp_signed("==", bits, bits.type(-1)), True) as (whole, part):
            with whole:
                builder.store(value, pointer, align=1)
            with part:
                self._call(*masked)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self._call("llvm.fma.{}", self.type, a, b, c)

    def add_products(self, lefts: list[Any], rights: list[Any], sums: list[list[Any]]) -> None:
        """Add lefts[i]·rights[j] to sums[i][j], which are on the stack."""
        for left, totals in zip(lefts, sums, strict=True):
            for right, total in zip(rights, totals, strict=True):
                self.builder.store(self.multiply_add(left, right, self.builder.load(total)), total)

    def transposed(self, vectors: list[Any]) -> list[Any]:
        """Transpose a square, given as its rows.

        Riffling the two halves of the rows, log2(rows) times over, transposes them. That is done
        within each 16 bytes first, which is cheaper, and then among those groups.
        """
        group = 16 // self.itemsize
        for unit, span in ((1, group), (group, self.lanes)):
            # The rows that trade elements are `unit` apart, within a run of `span`.
            count, picks = span // unit, []
            for lane in range(self.lanes):
                start, (place, offset) = lane - lane % span, divmod(lane % span, unit)
                picks.append(start + place // 2 * unit + offset + self.lanes * (place % 2))
            for first in (k for k in range(self.lanes) if k % span < unit):
                rows = vectors[first : first + span : unit]
                for _ in range(count.bit_length() - 1):
                    rows = [
                        self.shuffle(a, b, [pick + shift for pick in picks])
                        for a, b in zip(rows[: count // 2], rows[count // 2 :], strict=True)
                        for shift in (0, span // 2)
                    ]
                vectors[first : first + span : unit] = rows
        return vectors
