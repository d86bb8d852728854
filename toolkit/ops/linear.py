"""Matrix products."""

from collections.abc import Callable
from functools import partial
from typing import Any

from toolkit.autodiff import Differentiated, Operand, fused, op
from toolkit.backend import Array, namespace
from toolkit.errors import UserError
from toolkit.ops.activations import (
    ActivationName,
    activation_named,
    bias_and_activate,
    bias_and_activate_fused,
)
from toolkit.ops.arithmetic import sum_to


@op
def matmul(a: Operand, b: Operand) -> Differentiated:
    """`a @ b`, with NumPy's rules for vectors and for stacks of matrices."""
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if min(a.ndim, b.ndim) == 0 or left.shape[-1] != right.shape[-2]:
        raise UserError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}.")
    xp = namespace(a)

    def backward(dy: Array) -> tuple[Any, Any]:
        dy = xp.expand_dims(dy, -1) if b.ndim == 1 else dy
        dy = xp.expand_dims(dy, -2) if a.ndim == 1 else dy
        return (
            lambda out: sum_to(dy @ right.swapaxes(-1, -2), left).reshape(a.shape),
            lambda out: sum_to(left.swapaxes(-1, -2) @ dy, right).reshape(b.shape),
        )

    return a @ b, backward


@op
def dense(
    x: Operand, weight: Operand, bias: Operand = None, activation: ActivationName = "identity"
) -> Differentiated:
    """activation(x·weightᵀ + bias), for x [..., in], weight [out, in] and bias [out]."""
    return _dense(x, weight, bias, activation, bias_and_activate)


@fused(dense)
def _dense_fused(
    x: Array, weight: Array, bias: Array = None, activation: ActivationName = "identity"
) -> Differentiated | None:
    if weight.dtype != x.dtype or (bias is not None and bias.dtype != x.dtype):
        return None
    return _dense(x, weight, bias, activation, bias_and_activate_fused)


def _dense(
    x: Array, weight: Array, bias: Array, activation: str, finish: Callable[..., Differentiated]
) -> Differentiated:
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise UserError(
            f"a dense layer with a weight of shape {weight.shape}, [out, in], cannot take input "
            f"of shape {x.shape}: the last axis must have the size 'in'."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise UserError(f"expected shape {weight.shape[:1]}, got {bias.shape}.", "bias")
    rows = x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
    product = namespace(x).matmul
    y, backward_finish = finish(product(rows, weight.T), bias, activation_named(activation))

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        dz, dbias = backward_finish(dy.reshape(y.shape))
        return (
            lambda out: product(dz, weight).reshape(x.shape),
            partial(product, dz.T, rows),
            dbias,
        )

    return y if x.ndim == 2 else y.reshape(*x.shape[:-1], len(weight)), backward
