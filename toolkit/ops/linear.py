"""Matrix multiplication and the dense layer."""

from typing import Any

import numpy as np

from toolkit.autodiff import OPS, Differentiated, Operand, fused, op
from toolkit.autodiff.tape import ALL_WANTED, NO_OUTS, Out, Outs, Wanted, placing
from toolkit.backend import Array, namespace
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.activations import activation_jobs
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous, is_place_for, repeats, reshaped, total
from toolkit.backend.products import RELU, by_library, multiply_into, owns_products, product
from toolkit.backend.recording import computed, launching
from toolkit.errors import UserError
from toolkit.ops.activations import ActivationName, activation_named, bias_and_activate, no_bias
from toolkit.ops.arithmetic import sum_to


@op
@launching
def matmul(a: Operand, b: Operand) -> Differentiated:
    """Multiply matrices, `a @ b`, with NumPy's rules for vectors and for batches of matrices.

    Args:
        a: The left operand, [..., rows, depth] or [depth].
        b: The right operand, [..., depth, columns] or [depth].
    """
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if min(a.ndim, b.ndim) == 0 or left.shape[-1] != right.shape[-2]:
        raise UserError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}.")
    xp = namespace(a)

    def backward(dy: Array) -> tuple[Any, Any]:
        dy = xp.expand_dims(dy, -1) if b.ndim == 1 else dy
        dy = xp.expand_dims(dy, -2) if a.ndim == 1 else dy
        return (
            lambda out: reshaped(sum_to(product(dy, right.swapaxes(-1, -2)), left), a.shape),
            lambda out: reshaped(sum_to(product(left.swapaxes(-1, -2), dy), right), b.shape),
        )

    if min(a.ndim, b.ndim) > 1:
        return product(a, b), backward
    if xp is np:
        return computed(lambda: [by_library(a, b)])[0], backward
    return product(left, right).squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)), backward


@op
@has_cuda_kernel
def dense(
    x: Operand, weight: Operand, bias: Operand = None, activation: ActivationName = "identity"
) -> Differentiated:
    """Apply a linear layer, `activation(x @ weight.T + bias)`, and return [..., out].

    Args:
        x: The input, [..., in].
        weight: The weight, [out, in].
        bias: The bias, [out], or None.
        activation: The name of the activation to apply to the result, such as "relu".
    """
    rows = as_rows(x, weight, bias)
    y, finish = bias_and_activate(by_library(rows, weight.T), bias, activation_named(activation))

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        dz, dbias = finish(dy.reshape(y.shape))
        return (
            lambda out: by_library(dz, weight).reshape(x.shape),
            lambda out: by_library(dz.T, rows, out),
            dbias,
        )

    return y.reshape(*x.shape[:-1], len(weight)), backward


@fused(dense, launches=True)
def _dense_fused(
    x: Array, weight: Array, bias: Array = None, activation: ActivationName = "identity"
) -> Differentiated | None:
    """Compute a dense layer. The product's last pass adds the bias, and applies a ReLU."""
    dtype, is_identity = x.dtype, activation == "identity"
    fits = weight.dtype == dtype and weight.size and (bias is None or bias.dtype == dtype)
    if not (fits and owns_products(dtype)):
        return None
    rows = as_rows(contiguous(x), weight, bias)
    jobs = activation_jobs(*activation_named(activation), dtype)
    z = y = aligned_empty(shape := (len(rows), len(weight)), dtype)
    shift, flags = None if bias is None else contiguous(bias), RELU * (activation == "relu")
    multiply_into(z, rows, weight.T, flags, shift)
    nothing = no_bias(shape[1] * repeats(shape[1], z.size), dtype)
    if not (is_identity or flags):
        y = z if jobs.saves_output else aligned_empty(shape, dtype)
        jobs.forward(parts_for(z.size), z.ravel(), nothing, y.ravel())

    @placing
    def backward(dy: Array, wanted: Wanted = ALL_WANTED, outs: Outs = NO_OUTS) -> tuple[Any, ...]:
        dz = dy = contiguous(dy, dtype).reshape(shape)
        dbias: Any = None
        if not is_identity or (bias is not None and any(wanted[2:3])):
            dz, parts = dy if is_identity else aligned_empty(shape, dtype), parts_for(z.size)
            out = outs[2] if len(outs) > 2 else None
            is_direct = is_place_for(out, (parts * len(nothing),), dtype)
            sums: Array = out if is_direct else aligned_empty((parts * len(nothing),), dtype)
            jobs.backward(parts, dy.ravel(), z.ravel(), nothing, dz.ravel(), sums, False)
            dbias = sums if is_direct else lambda out: total(sums.reshape(-1, shape[1]), 0, out=out)

        def for_weight(out: Out) -> Array:
            out = (
                out
                if is_place_for(out, weight.shape, dtype)
                else aligned_empty(weight.shape, dtype)
            )
            return multiply_into(out, dz.T, rows)

        dx = multiply_into(aligned_empty(rows.shape, dtype), dz, weight) if wanted[0] else None
        return dx if dx is None else dx.reshape(x.shape), for_weight, dbias

    return y.reshape(*x.shape[:-1], shape[1]), backward


def as_rows(x: Array, weight: Array, bias: Array | None) -> Array:
    """Check a dense layer's shapes, and give x as [rows, in]."""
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
    """Compute `np.dot` on tensors."""
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    if b.ndim > 2:
        raise UserError(f"dot needs a vector or a matrix second, got shape {b.shape}. Use a @ b.")
    return matmul(a, b)


OPS.update(dot=_dot)
