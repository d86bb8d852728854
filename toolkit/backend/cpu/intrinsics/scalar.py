"""What every kernel is built from: the compiler's settings, and maths that vectorises."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from toolkit.backend import random

F = TypeVar("F", bound=Callable[..., Any])
f32 = np.float32
_ROUNDER = f32(1.5 * 2**23)  # Adding this rounds to a whole number, which is then in the low bits.
_OVERFLOWING = f32(88.72284)
OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""Numba's options. There are no fast-math flags, so NaN and infinity behave. NumPy's error model
drops the check for division by zero, which would stop loops from vectorising."""


def subroutine(function: F) -> F:
    """Compile a function that only jobs call, and that is too large to be copied into each."""
    return cast(F, numba.njit(_nrt=False, **OPTIONS)(function))


def inlined(*flags: str) -> Callable[[F], F]:
    """Compile a small function into the kernels that call it.

    `flags` are LLVM's fast-math flags.
    """
    return cast(
        Callable[[F], F], numba.njit(fastmath=set(flags), forceinline=True, _nrt=False, **OPTIONS)
    )


mix = inlined()(random.mix)


@inlined("reassoc")
def accumulate(total: Any, value: Any) -> Any:
    """Add `value` to `total`, and let the compiler keep several partial sums."""
    return total + value


@intrinsic  # type: ignore[untyped-decorator]
def _times_power(typing: Any, x: Any, shifted: Any) -> Any:
    """Multiply a float32 by 2^n, through its exponent's bits. `shifted` is n + _ROUNDER."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, power = (builder.bitcast(each, ir.IntType(32)) for each in args)
        return builder.bitcast(builder.add(bits, builder.shl(power, power.type(23))), args[0].type)

    return numba.float32(numba.float32, numba.float32), generate


@inlined("contract")
def _expm1_small(r: Any) -> Any:
    """Compute e^r − 1 for |r| ≤ ln(2)/2, by Taylor's series to r^7."""
    tail = f32(1 / 720) + r * f32(1 / 5040)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * tail))
    return r + r * r * (f32(0.5) + r * tail)


@inlined("contract")
def _exp32(x: Any) -> Any:
    """Compute e^x in float32, as 2^n · e^r. Results too small for a normal float32 are 0."""
    shifted = x * f32(1.4426950408889634) + _ROUNDER
    n = shifted - _ROUNDER
    # ln 2 in two parts, of which the first multiplies n exactly.
    r = x - n * f32(0.693359375) - n * f32(-2.1219444005469057e-4)
    y = f32(0) if x < f32(-87.3) else _times_power(f32(1) + _expm1_small(r), shifted)
    return y if x < _OVERFLOWING else x + f32(np.inf)


@inlined("contract")
def _tanh32(x: Any) -> Any:
    """Compute tanh in float32, as −m / (m + 2) with m = e^(−2|x|) − 1.

    m is taken from the series where the subtraction would cancel.
    """
    r = f32(-2) * abs(x)
    m = _expm1_small(r) if r > f32(-0.34) else _exp32(r) - f32(1)
    return np.copysign(np.divide(m, m + f32(2)), x)


def exp(x: Any) -> Any:
    """Compute e^x.

    In a kernel, float32 takes a polynomial: a call to the C library would not vectorise.
    """
    return np.exp(x)


def tanh(x: Any) -> Any:
    """Compute tanh(x). In a kernel, float32 takes a polynomial, as `exp` does."""
    return np.tanh(x)


def _specialise(function: Callable[[Any], Any], single: Any, double: Any) -> None:
    """Have kernels compile `function` as `single` for float32, and else as `double`."""

    def choose(x):  # type: ignore[no-untyped-def]  # Numba compares this with the lambda's.
        chosen = single if x == numba.float32 else double
        return lambda x: chosen(x)

    overload(function, jit_options={"forceinline": True})(choose)


_specialise(exp, _exp32, np.exp)
_specialise(tanh, _tanh32, np.tanh)
