"""One vector register as a value in a kernel, with `+`, `-`, `*` and `/`.

Numba vectorises long loops by itself, but not the short ones over a pixel's channels.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from numba.core.datamodel import models
from numba.extending import intrinsic, overload, register_model

from toolkit.backend.cpu.intrinsics.vectors import VECTOR_BYTES, Vectors


class Lanes(numba.types.Type):  # type: ignore[misc]
    """The Numba type of one vector register of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.itemsize = dtype, dtype.bitwidth // 8
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to hold `Lanes` as an LLVM vector."""

    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, Vectors(None, kind.itemsize).type)


def _lowering(generate: Callable[..., Any]) -> Callable[..., Any]:
    """Make an intrinsic's code generator from a function that emits vector instructions.

    `generate(vectors, *values)` gets an array as its address, and integers as 64 bits.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors, values = Vectors(builder, signature.args[0].dtype.bitwidth // 8), []
        for kind, value in zip(signature.args, args, strict=True):
            if isinstance(kind, numba.types.Array):
                data = context.make_array(kind)(context, builder, value).data
                value = builder.ptrtoint(data, context.get_value_type(numba.int64))
            elif isinstance(kind, numba.types.Integer):
                value = context.cast(builder, value, kind, numba.int64)
            values.append(value)
        result = generate(vectors, *values)
        return context.get_dummy_value() if result is None else result

    return lower


@intrinsic  # type: ignore[untyped-decorator]
def width(typing: Any, array: Any) -> Any:
    """Count the elements of the array that one vector holds."""
    count = VECTOR_BYTES * 8 // array.dtype.bitwidth
    return numba.int64(array), lambda context, *_: context.get_constant(numba.int64, count)


@intrinsic  # type: ignore[untyped-decorator]
def filled(typing: Any, array: Any, value: Any) -> Any:
    """Make a vector with `value` in every lane, in the array's precision."""
    return Lanes(array.dtype)(array, array.dtype), _lowering(lambda v, _, x: v.splat(x))


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read the vector that starts at element `index`."""

    def generate(v: Vectors, start: Any, index: Any) -> Any:
        return v.builder.load(v.pointer(v.offset(start, v.itemsize, index)), align=1)

    return Lanes(array.dtype)(array, index), _lowering(generate)


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector from element `index` on."""

    def generate(v: Vectors, start: Any, index: Any, value: Any) -> None:
        v.builder.store(value, v.pointer(v.offset(start, v.itemsize, index)), align=1)

    return numba.void(array, index, value), _lowering(generate)


@intrinsic  # type: ignore[untyped-decorator]
def load_some(typing: Any, array: Any, index: Any, low: Any, high: Any, otherwise: Any) -> Any:
    """Read the lanes from `low` to before `high`. The others are `otherwise`, and are not read."""

    def generate(v: Vectors, start: Any, index: Any, low: Any, high: Any, otherwise: Any) -> Any:
        return v.load(v.offset(start, v.itemsize, index), v.between(low, high), otherwise)

    return otherwise(array, index, low, high, otherwise), _lowering(generate)


@intrinsic  # type: ignore[untyped-decorator]
def store_some(typing: Any, array: Any, index: Any, low: Any, high: Any, value: Any) -> Any:
    """Write the lanes from `low` to before `high`, and leave the rest of the array alone."""

    def generate(v: Vectors, start: Any, index: Any, low: Any, high: Any, value: Any) -> None:
        v.store(value, v.offset(start, v.itemsize, index), v.between(low, high))

    return numba.void(array, index, low, high, value), _lowering(generate)


@intrinsic  # type: ignore[untyped-decorator]
def if_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Choose, lane by lane, `then` where a > b or a is NaN, and `otherwise` elsewhere."""

    def generate(v: Vectors, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        above, unknown = v.builder.fcmp_ordered(">", a, b), v.builder.fcmp_unordered("uno", a, a)
        return v.builder.select(v.builder.or_(above, unknown), then, otherwise)

    return a(a, b, then, otherwise), _lowering(generate)


@intrinsic  # type: ignore[untyped-decorator]
def if_equal(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Choose, lane by lane, `then` where a == b, and `otherwise` elsewhere."""

    def generate(v: Vectors, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return v.builder.select(v.builder.fcmp_ordered("==", a, b), then, otherwise)

    return a(a, b, then, otherwise), _lowering(generate)


def _define(function: Any, instruction: str) -> None:
    """Make one of Python's operators on two vectors compile to an LLVM instruction."""

    @intrinsic  # type: ignore[untyped-decorator]
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return a(a, b), _lowering(lambda v, x, y: getattr(v.builder, instruction)(x, y))

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares this with the lambda's.
        return (lambda a, b: apply(a, b)) if isinstance(a, Lanes) and a == b else None

    overload(function, inline="always")(choose)


for _function, _instruction in {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define(_function, _instruction)
