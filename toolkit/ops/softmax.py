"""Softmax and its logarithm."""

from toolkit.autodiff import Differentiated, Operand, op
from toolkit.backend import Array, namespace


def log_probabilities(x: Array, axis: int = -1) -> Array:
    xp = namespace(x)
    shifted = x - x.real.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


@op
def softmax(x: Operand, axis: int = -1) -> Differentiated:
    y = namespace(x).exp(x - x.real.max(axis=axis, keepdims=True))
    y /= y.sum(axis=axis, keepdims=True)
    return y, lambda dy: (y * (dy - (dy * y).sum(axis=axis, keepdims=True)),)


@op
def log_softmax(x: Operand, axis: int = -1) -> Differentiated:
    y = log_probabilities(x, axis)
    return y, lambda dy: (dy - namespace(x).exp(y) * dy.sum(axis=axis, keepdims=True),)
