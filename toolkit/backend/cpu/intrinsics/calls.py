"""Raw memory, and calls from one job to another. Addresses are integers."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

I32, I64 = ir.IntType(32), ir.IntType(64)
ENTRY = ir.FunctionType(ir.VoidType(), [I64, I64, I64])
"""The type of a job's machine code."""


def primitive(returns: Any, count: int) -> Callable[[Callable[..., Any]], Any]:
    """Make `generate(builder, *values)` a compiled function of a tuple of `count` integers."""

    def decorate(generate: Callable[..., Any]) -> Any:
        def typer(typing: Any, values: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                result = generate(builder, *cgutils.unpack_tuple(builder, args[0], count))
                return context.get_dummy_value() if result is None else result

            return returns(numba.types.UniTuple(numba.int64, count)), lower

        return intrinsic(typer)

    return decorate


def llvm(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    """Emit a call of one of LLVM's intrinsics, or of a function of the C library."""
    signature = ir.FunctionType(returns, [each.type for each in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@primitive(numba.void, 4)
def enter(builder: Any, function: Any, words: Any, part: Any, parts: Any) -> None:
    """Call the job at the address `function`, for one of its parts."""
    builder.call(builder.inttoptr(function, ENTRY.as_pointer()), [words, part, parts])


@intrinsic  # type: ignore[untyped-decorator]
def call(typing: Any, function: Any, arguments: Any) -> Any:
    """Do all of the job at an address on this thread, for integers, arrays and tuples of them."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def words_of(kind: Any, value: Any) -> list[Any]:
            if isinstance(kind, numba.types.BaseTuple):
                pairs = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
                return [word for pair in pairs for word in words_of(*pair)]
            if not isinstance(kind, numba.types.Array):
                return [context.cast(builder, value, kind, numba.int64)]
            array = context.make_array(kind)(context, builder, value)
            return [builder.ptrtoint(array.data, I64), *cgutils.unpack_tuple(builder, array.shape)]

        words = cgutils.pack_array(builder, words_of(signature.args[1], args[1]))
        address = builder.ptrtoint(cgutils.alloca_once_value(builder, words), I64)
        builder.call(builder.inttoptr(args[0], ENTRY.as_pointer()), [address, I64(0), I64(1)])
        return context.get_dummy_value()

    return numba.void(numba.int64, arguments), lower


@intrinsic  # type: ignore[untyped-decorator]
def address(typing: Any, array: Any) -> Any:
    """Give the address of an array's first element, or the one in a pointer."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(array, numba.types.CPointer):
            return builder.ptrtoint(args[0], I64)
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, I64)

    return numba.int64(array), lower


@intrinsic  # type: ignore[untyped-decorator]
def pointer(typing: Any, place: Any, real: Any) -> Any:
    """Turn an address into a pointer, which is indexed as an array of the type `real` is."""
    kind = numba.types.CPointer(real.instance_type)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(numba.int64, real), lower


@primitive(numba.void, 3)
def copy_bytes(builder: Any, to: Any, source: Any, count: Any) -> None:
    """Copy `count` bytes between two places that do not overlap."""
    to, source = (builder.inttoptr(each, cgutils.voidptr_t) for each in (to, source))
    cgutils.raw_memcpy(builder, to, source, count, 1)


@intrinsic  # type: ignore[untyped-decorator]
def clear(typing: Any, array: Any) -> Any:
    """Fill a contiguous array with zeros."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own = context.make_array(array)(context, builder, args[0])
        cgutils.memset(builder, own.data, builder.mul(own.nitems, own.itemsize), 0)
        return context.get_dummy_value()

    return numba.void(array), lower


@intrinsic  # type: ignore[untyped-decorator]
def portion(typing: Any, count: Any, part: Any, parts: Any) -> Any:
    """Give the start and the end of one part's share of `count` things."""
    pair = numba.types.UniTuple(numba.int64, 2)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = (builder.add(args[1], I64(k)) for k in range(2))
        shares = [builder.udiv(builder.mul(args[0], each), args[2]) for each in ends]
        for each in shares:  # An index that is not negative needs no wrapping, and so vectorises.
            builder.assume(builder.icmp_signed(">=", each, I64(0)))
        return context.make_tuple(builder, pair, shares)

    return pair(numba.int64, numba.int64, numba.int64), lower
