"""Softmax, its logarithm and its causal form."""

import numpy as np

from toolkit.autodiff import Differentiated, Operand, op
from toolkit.backend import Array, namespace
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.errors import UserError


def log_probabilities(x: Array, axis: int = -1) -> Array:
    """Compute the log-softmax of a plain array, without overflow."""
    xp = namespace(x)
    shifted = x - x.real.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


@op
def softmax(x: Operand, axis: int = -1) -> Differentiated:
    """Compute the softmax, exp(x) / Σ exp(x), without overflow.

    Args:
        x: Logits of any shape.
        axis: The axis that sums to 1.
    """
    y = namespace(x).exp(x - x.real.max(axis=axis, keepdims=True))
    y /= y.sum(axis=axis, keepdims=True)
    return y, lambda dy: (y * (dy - (dy * y).sum(axis=axis, keepdims=True)),)


def causal_softmax(x: Operand) -> Operand:
    """Compute a softmax over the last axis under a causal mask: query t sees keys 0 to S − T + t.

    Args:
        x: Attention scores, [..., T, S], for T queries and S keys, with T at most S.
    """
    if x.ndim < 2 or x.shape[-2] > x.shape[-1]:
        raise UserError(f"expected shape [..., T, S] with T at most S, got {x.shape}.")
    return attention_weights(x, 1.0, 1, True)


@op
@has_cuda_kernel
def attention_weights(scores: Operand, scale: float, repeats: int, causal: bool) -> Differentiated:
    """Compute softmax(scale·scores), where each query has `repeats` consecutive rows."""
    xp, (rows, keys) = namespace(scores), scores.shape[-2:]
    seen = (
        xp.arange(keys) <= (xp.arange(rows) // repeats + keys - rows // repeats)[:, None]
        if causal
        else xp.ones((), bool)
    )
    peaks = xp.where(seen, scores.real, -np.inf).max(axis=-1, keepdims=True)
    y = xp.where(seen, xp.exp(xp.where(seen, scores - peaks, 0) * scale), 0)
    y /= y.sum(axis=-1, keepdims=True)
    return y, lambda dy: (scale * y * (dy - (dy * y).sum(axis=-1, keepdims=True)),)


@op
@has_cuda_kernel
def log_softmax(x: Operand, axis: int = -1) -> Differentiated:
    """Compute the log-softmax, x − log Σ exp(x), without overflow.

    Args:
        x: Logits of any shape.
        axis: The axis of the classes.
    """
    y = log_probabilities(x, axis)
    return y, lambda dy: (dy - namespace(x).exp(y) * dy.sum(axis=axis, keepdims=True),)
