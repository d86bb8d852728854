"""Softmax, its logarithm and its causal form."""

import numpy as np

from toolkit.autodiff import Differentiated, Operand, fused, op
from toolkit.backend import Array, kernels, namespace
from toolkit.backend.device import current_board
from toolkit.errors import UserError


def log_probabilities(x: Array, axis: int = -1) -> Array:
    xp = namespace(x)
    shifted = x - x.real.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


@op
def softmax(x: Operand, axis: int = -1) -> Differentiated:
    y = namespace(x).exp(x - x.real.max(axis=axis, keepdims=True))
    y /= y.sum(axis=axis, keepdims=True)
    return y, lambda dy: (y * (dy - (dy * y).sum(axis=axis, keepdims=True)),)


def causal_softmax(x: Operand) -> Operand:
    """Softmax of scores [..., T, S] in which query t sees the keys up to S − T + t."""
    if x.ndim < 2 or x.shape[-2] > x.shape[-1]:
        raise UserError(f"expected shape [..., T, S] with T at most S, got {x.shape}.")
    return attention_weights(x, 1.0, 1, True)


@op
def attention_weights(scores: Operand, scale: float, repeats: int, causal: bool) -> Differentiated:
    """softmax(scale·scores), where each query has `repeats` rows in a run."""
    xp, (rows, keys) = namespace(scores), scores.shape[-2:]
    seen = (
        xp.arange(keys) <= (xp.arange(rows) // repeats + keys - rows // repeats)[:, None]
        if causal
        else True
    )
    peaks = xp.where(seen, scores.real, -np.inf).max(axis=-1, keepdims=True)
    y = xp.where(seen, xp.exp(xp.where(seen, scores - peaks, 0) * scale), 0)
    y /= y.sum(axis=-1, keepdims=True)
    return y, lambda dy: (scale * y * (dy - (dy * y).sum(axis=-1, keepdims=True)),)


@fused(attention_weights)
def _attention_weights_fused(
    scores: Array, scale: float, repeats: int, causal: bool
) -> Differentiated:
    shape, factor = (-1, *scores.shape[-2:]), scores.dtype.type(scale)
    stacked = np.ascontiguousarray(scores).reshape(shape)
    y = np.empty_like(stacked)
    kernels.sequences.softmax(current_board(), stacked, factor, repeats if causal else 0, y)

    def backward(dy: Array) -> tuple[Array]:
        dx = np.empty_like(y)
        kernels.sequences.softmax_gradient(
            current_board(), np.ascontiguousarray(dy, y.dtype).reshape(shape), y, factor, dx
        )
        return (dx.reshape(scores.shape),)

    return y.reshape(scores.shape), backward


@op
def log_softmax(x: Operand, axis: int = -1) -> Differentiated:
    y = log_probabilities(x, axis)
    return y, lambda dy: (dy - namespace(x).exp(y) * dy.sum(axis=axis, keepdims=True),)
