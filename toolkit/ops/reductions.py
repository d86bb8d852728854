"""Sums, means and extremes. `axis` and `keepdims` are NumPy's."""

from typing import TypeAlias

from toolkit.autodiff import OPS, Differentiated, Operand, op
from toolkit.backend import Array, namespace
from toolkit.backend.elementwise import over, total
from toolkit.backend.recording import launching
from toolkit.ops.arithmetic import sqrt

Axis: TypeAlias = int | tuple[int, ...] | None


def _spread(reduced: Array, x: Array, axis: Axis, keepdims: bool) -> Array:
    """Repeat a reduction's result back to the shape of its input."""
    xp = namespace(x)
    if axis is not None and not keepdims:
        reduced = xp.expand_dims(reduced, axis)
    return xp.broadcast_to(reduced, x.shape)


@op
@launching
def sum(x: Operand, axis: Axis = None, keepdims: bool = False) -> Differentiated:
    """Sum over the given axes.

    Args:
        x: The input, of any shape.
        axis: The axis or axes to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    return total(x, axis, keepdims), lambda dy: (_spread(dy, x, axis, keepdims),)


@op
@launching
def mean(x: Operand, axis: Axis = None, keepdims: bool = False) -> Differentiated:
    """Take the mean over the given axes.

    Args:
        x: The input, of any shape.
        axis: The axis or axes to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    y = total(x, axis, keepdims, mean=True)
    return y, lambda dy: (_spread(over(dy, x.size // y.size), x, axis, keepdims),)


@op
def var(x: Operand, axis: Axis = None, ddof: int = 0, keepdims: bool = False) -> Differentiated:
    """Compute the variance over the given axes.

    Args:
        x: The input, of any shape.
        axis: The axis or axes to reduce, or None for all.
        ddof: The sum of squares is divided by the count minus `ddof`. 1 gives the unbiased
            variance.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    centred = x - total(x, axis, keepdims=True, mean=True)
    squares = total(centred * centred, axis, keepdims)
    count = x.size // squares.size - ddof
    return squares / count, lambda dy: (_spread(dy * (2 / count), x, axis, keepdims) * centred,)


def _std(x: Operand, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Operand:
    return sqrt(var(x, axis, ddof, keepdims))


OPS.update(std=_std)


def _extreme(x: Array, extreme: Array, axis: Axis, keepdims: bool) -> Differentiated:
    """Give a maximum or a minimum its gradient, which equal values share."""
    hits = x.real == _spread(extreme, x, axis, keepdims)
    shares = hits / hits.sum(axis=axis, keepdims=True, dtype=x.real.dtype).clip(1, None)
    if x.dtype.kind == "c":
        extreme = extreme + 1j * (x.imag * shares).sum(axis=axis, keepdims=keepdims)
    return extreme, lambda dy: (_spread(dy, x, axis, keepdims) * shares,)


@op
def max(x: Operand, axis: Axis = None, keepdims: bool = False) -> Differentiated:
    """Take the maximum over the given axes. Tied values share the gradient equally.

    Args:
        x: The input, of any shape.
        axis: The axis or axes to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    return _extreme(x, x.real.max(axis=axis, keepdims=keepdims), axis, keepdims)


@op
def min(x: Operand, axis: Axis = None, keepdims: bool = False) -> Differentiated:
    """Take the minimum over the given axes. Tied values share the gradient equally.

    Args:
        x: The input, of any shape.
        axis: The axis or axes to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.
    """
    return _extreme(x, x.real.min(axis=axis, keepdims=keepdims), axis, keepdims)
