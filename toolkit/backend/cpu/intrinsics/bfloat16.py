"""bfloat16 in vector registers. Each 32-bit lane holds a pair of factors, the earlier one below."""

from typing import Any

from llvmlite import ir

from toolkit.backend.cpu.intrinsics.calls import I32, llvm
from toolkit.backend.cpu.intrinsics.vectors import Vectors
from toolkit.backend.cpu.processor import processor

_UPPER_HALF = -1 << 16
_QUIET_NAN = 0x7FC00000


def _bits(v: Vectors, x: Any) -> Any:
    return v.builder.bitcast(x, ir.VectorType(I32, v.lanes))


def rounded(v: Vectors, x: Any) -> Any:
    """Round each float32 to the nearest bfloat16, with ties to even, and keep it as a float32."""
    builder, bits = v.builder, _bits(v, x)
    odd = builder.and_(builder.lshr(bits, v.splat(I32(16))), v.splat(I32(1)))
    nearest = builder.add(builder.add(bits, v.splat(I32(0x7FFF))), odd)
    is_nan = builder.fcmp_unordered("uno", x, x)
    kept = builder.select(is_nan, v.splat(I32(_QUIET_NAN)), nearest)
    return builder.bitcast(builder.and_(kept, v.splat(I32(_UPPER_HALF))), v.type)


def paired(v: Vectors, earlier: Any, later: Any) -> Any:
    """Round two vectors, and pair them lane by lane."""
    low, high = (_bits(v, rounded(v, each)) for each in (earlier, later))
    return v.builder.bitcast(v.builder.or_(v.builder.lshr(low, v.splat(I32(16))), high), v.type)


def add_products(v: Vectors, lefts: list[Any], rights: list[Any], sums: list[list[Any]]) -> None:
    """Add the dot products of pairs to a tile's sums, which are on the stack.

    Without the instruction for it, this does what that does: the later factors, then the earlier.
    """
    builder = v.builder
    if processor().multiplies_bfloat16:
        halves = ir.VectorType(_BFloat(), 2 * v.lanes)
        for left, totals in zip(lefts, sums, strict=True):
            for right, total in zip(rights, totals, strict=True):
                pairs = (builder.bitcast(each, halves) for each in (left, right))
                name = "llvm.x86.avx512bf16.dpbf16ps.512"
                builder.store(llvm(builder, name, v.type, builder.load(total), *pairs), total)
        return
    for unpack, by in ((builder.and_, _UPPER_HALF), (builder.shl, 16)):
        from_left, from_right = [
            [builder.bitcast(unpack(_bits(v, x), v.splat(I32(by))), v.type) for x in side]
            for side in (lefts, rights)
        ]
        v.add_products(from_left, from_right, sums)


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM's type `bfloat`, which llvmlite has no class for."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    __hash__ = ir.Type.__hash__
