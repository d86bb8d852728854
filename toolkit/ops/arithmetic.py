"""Elementwise arithmetic. Operands broadcast as in NumPy, and may be Python numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, op
from toolkit.backend import Array, namespace
from toolkit.backend.elementwise import minus, negated, over, plus, reshaped, times, total
from toolkit.backend.recording import launching


def sum_to(gradient: Array, like: Array) -> Array:
    """Undo broadcasting: sum `gradient` over the axes along which `like` was repeated."""
    if gradient.shape != like.shape:
        added = gradient.ndim - like.ndim
        stretched = (added + axis for axis, size in enumerate(like.shape) if size == 1)
        gradient = reshaped(total(gradient, (*range(added), *stretched)), like.shape)
    return gradient


def _for_operand(operand: Array, gradient: Callable[[], Array]) -> Callable[[Any], Array]:
    """Make an operand's gradient lazy, so that it is computed only if it is wanted."""
    return lambda out: sum_to(gradient(), operand)


def _library(*operands: Array) -> Any:
    """Give CuPy if any operand is its array, and else NumPy."""
    return next((xp for xp in map(namespace, operands) if xp is not np), np)


def floating(x: Array) -> Array:
    """Convert integers to float64, for an op that would otherwise round its factors to integers."""
    return x if x.dtype.kind in "fc" else x.astype("float64")


def real_sign(x: Array) -> Array:
    """Give −1, 0 or 1 by the real part: NumPy's sign of a complex number is not analytic."""
    return namespace(x).sign(x.real)


@op
@launching
def add(a: Operand, b: Operand) -> Differentiated:
    """Compute a + b, for shapes that broadcast."""
    return plus(a, b), lambda dy: (_for_operand(a, lambda: dy), _for_operand(b, lambda: dy))


@op
@launching
def subtract(a: Operand, b: Operand) -> Differentiated:
    """Compute a − b, for shapes that broadcast."""
    return minus(a, b), lambda dy: (
        _for_operand(a, lambda: dy),
        _for_operand(b, lambda: negated(dy)),
    )


@op
@launching
def multiply(a: Operand, b: Operand) -> Differentiated:
    """Compute a·b element by element, for shapes that broadcast."""
    return times(a, b), lambda dy: (
        _for_operand(a, lambda: times(dy, b)),
        _for_operand(b, lambda: times(dy, a)),
    )


@op
@launching
def divide(a: Operand, b: Operand) -> Differentiated:
    """Compute a / b, for shapes that broadcast."""
    y = over(a, b)
    return y, lambda dy: (
        _for_operand(a, lambda: over(dy, b)),
        _for_operand(b, lambda: over(times(negated(dy), y), b)),
    )


@op
def power(base: Operand, exponent: Operand) -> Differentiated:
    """Raise `base` to `exponent`, for shapes that broadcast."""
    y = base**exponent
    xp = namespace(y)

    def backward(dy: Array) -> tuple[Any, Any]:
        # Where a factor is 0 the other may be infinite, so it is moved to a harmless place.
        def for_base() -> Array:
            return dy * exponent * base ** (exponent - 1 + (exponent == 0))

        def for_exponent() -> Array:
            return dy * y * xp.log(xp.asarray(base + (base == 0), y.dtype))

        return _for_operand(base, for_base), _for_operand(exponent, for_exponent)

    return y, backward


@op
@launching
def negative(x: Operand) -> Differentiated:
    """Compute −x, for x of any shape."""
    return negated(x), lambda dy: (negated(dy),)


@op
@launching
def square(x: Operand) -> Differentiated:
    """Square each element of x, of any shape."""
    return times(x, x), lambda dy: (times(times(x, 2), dy),)


@op
def sqrt(x: Operand) -> Differentiated:
    """Take the square root of each element of x, of any shape."""
    y = namespace(x).sqrt(x)
    return y, lambda dy: (dy / (2 * y),)


@op
def exp(x: Operand) -> Differentiated:
    """Compute e^x, for x of any shape."""
    y = namespace(x).exp(x)
    return y, lambda dy: (dy * y,)


@op
def log(x: Operand) -> Differentiated:
    """Take the natural logarithm of each element of x, of any shape."""
    return namespace(x).log(x), lambda dy: (dy / x,)


@op
def log1p(x: Operand) -> Differentiated:
    """Compute log(1 + x), for x of any shape. It stays accurate for small x."""
    return namespace(x).log1p(x), lambda dy: (dy / (1 + x),)


@op
def sin(x: Operand) -> Differentiated:
    """Take the sine of each element of x, of any shape, in radians."""
    xp = namespace(x)
    return xp.sin(x), lambda dy: (dy * xp.cos(x),)


@op
def cos(x: Operand) -> Differentiated:
    """Take the cosine of each element of x, of any shape, in radians."""
    xp = namespace(x)
    return xp.cos(x), lambda dy: (-dy * xp.sin(x),)


@op
def abs(x: Operand) -> Differentiated:
    """Compute |x|, for x of any shape. The gradient at 0 is 0."""
    sign = real_sign(x)
    return x * sign, lambda dy: (dy * sign,)


@op
def where(condition: Array, a: Operand, b: Operand) -> Differentiated:
    """Choose between two operands, element by element. All three shapes broadcast.

    Args:
        condition: A boolean array. It gets no gradient.
        a: The values where the condition holds.
        b: The values elsewhere.
    """
    xp = _library(condition, a, b)
    condition = xp.asarray(condition)
    return xp.where(condition, a, b), lambda dy: (
        None,
        _for_operand(a, lambda: xp.where(condition, dy, 0)),
        _for_operand(b, lambda: xp.where(condition, 0, dy)),
    )


def _choose(a: Array, b: Array, a_wins: Array) -> Differentiated:
    """Take `a` where it wins or is NaN, and else `b`. Ties share the gradient."""
    xp = _library(a, b)
    tied = a.real == b.real

    def backward(dy: Array) -> tuple[Any, Any]:
        for_a = xp.where(tied, dy / 2, xp.where(a_wins, dy, 0))
        return _for_operand(a, lambda: for_a), _for_operand(b, lambda: dy - for_a)

    y = xp.where(a_wins | (a != a), a, b)
    if y.dtype.kind == "c":  # The complex step shares a tie as the gradient does.
        y = y + xp.where(tied, 0.5j * (a.imag - b.imag), 0)
    return y, backward


@op
def maximum(a: Operand, b: Operand) -> Differentiated:
    """Take the larger of a and b, for shapes that broadcast. Equal values share the gradient."""
    return _choose(a, b, a.real > b.real)


@op
def minimum(a: Operand, b: Operand) -> Differentiated:
    """Take the smaller of a and b, for shapes that broadcast. Equal values share the gradient."""
    return _choose(a, b, a.real < b.real)


@op
def clip(x: Operand, min: Operand = None, max: Operand = None) -> Differentiated:
    """Clamp x between two bounds. Where x equals a bound, the gradient goes to x.

    Args:
        x: The input, of any shape.
        min: The lower bound, which broadcasts against x, or None.
        max: The upper bound, which broadcasts against x, or None.
    """
    xp = namespace(x)
    low, high = (getattr(bound, "real", bound) for bound in (min, max))
    raised = x if min is None else xp.where(x.real < low, min, x)
    y = raised if max is None else xp.where(raised.real > high, max, raised)
    return y, lambda dy: (
        _for_operand(x, lambda: xp.where(y.real == x.real, dy, 0)),
        _for_operand(min, lambda: xp.where((x.real < low) & (y.real == raised.real), dy, 0)),
        _for_operand(max, lambda: xp.where((y.real < raised.real) & (y.real != x.real), dy, 0)),
    )
