"""Matrix products."""

from typing import Any

import numpy as np

from toolkit.autodiff import OPS, Differentiated, Operand, fused, op
from toolkit.backend import Array, namespace
from toolkit.backend.products import matrix_product, product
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
            lambda out: sum_to(product(dy, right.swapaxes(-1, -2)), left).reshape(a.shape),
            lambda out: sum_to(product(left.swapaxes(-1, -2), dy), right).reshape(b.shape),
        )

    return product(a, b) if min(a.ndim, b.ndim) > 1 else a @ b, backward


@op
def dense(
    x: Operand, weight: Operand, bias: Operand = None, activation: ActivationName = "identity"
) -> Differentiated:
    """activation(x·weightᵀ + bias), for x [..., in], weight [out, in] and bias [out]."""
    rows = _as_rows(x, weight, bias)
    y, finish = bias_and_activate(rows @ weight.T, bias, activation_named(activation))

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        dz, dbias = finish(dy.reshape(y.shape))
        return (
            lambda out: (dz @ weight).reshape(x.shape),
            lambda out: namespace(x).matmul(dz.T, rows, out=out),
            dbias,
        )

    return y.reshape(*x.shape[:-1], len(weight)), backward


@fused(dense)
def _dense_fused(
    x: Array, weight: Array, bias: Array = None, activation: ActivationName = "identity"
) -> Differentiated | None:
    dtype = x.dtype
    if weight.dtype != dtype or not weight.size or (bias is not None and bias.dtype != dtype):
        return None
    rows, weight = np.ascontiguousarray(_as_rows(x, weight, bias)), np.ascontiguousarray(weight)
    multiply, z = matrix_product(dtype), np.empty((len(rows), len(weight)), dtype)
    multiply(rows, weight, z, False, True)
    y, finish = bias_and_activate_fused(z, bias, activation_named(activation))

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        dz, dbias = finish(dy if rows is x else dy.reshape(z.shape))

        def for_x(out: Array | None) -> Array:
            dx = np.empty(rows.shape, dtype)
            multiply(dz, weight, dx, False, False)
            return dx if rows is x else dx.reshape(x.shape)

        def for_weight(out: Array | None) -> Array:
            if (
                out is None
                or out.dtype != dtype
                or out.shape != weight.shape
                or not out.flags.carray
            ):
                out = np.empty_like(weight)
            multiply(dz, rows, out, True, False)
            return out

        return for_x, for_weight, dbias

    return y if rows is x else y.reshape(*x.shape[:-1], len(weight)), backward


def _as_rows(x: Array, weight: Array, bias: Array | None) -> Array:
    shape = weight.shape
    if len(shape) != 2 or x.shape[-1:] != shape[1:]:
        raise UserError(
            f"a dense layer with a weight of shape {shape}, [out, in], cannot take input "
            f"of shape {x.shape}: the last axis must have the size 'in'."
        )
    if bias is not None and bias.shape != shape[:1]:
        raise UserError(f"expected shape {shape[:1]}, got {bias.shape}.", "bias")
    return x if x.ndim == 2 else x.reshape(-1, shape[1])


def _dot(a: Operand, b: Operand) -> Operand:
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    if b.ndim > 2:
        raise UserError(f"dot needs a vector or a matrix second, got shape {b.shape}. Use a @ b.")
    return matmul(a, b)


OPS.update(dot=_dot)
