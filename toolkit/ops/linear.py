"""Matrix products."""

import functools
from typing import Any

import numpy as np

from toolkit.autodiff import OPS, Differentiated, Operand, fused, op
from toolkit.autodiff.tape import ALL_WANTED, Out, Wanted, selective
from toolkit.backend import Array, active_backend, namespace
from toolkit.backend.arrays import aligned_empty, repeated
from toolkit.backend.cpu import kernels
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.products import by_library, product
from toolkit.backend.recording import launch
from toolkit.errors import UserError
from toolkit.ops.activations import ActivationName, activation_named, bias_and_activate
from toolkit.ops.arithmetic import sum_to


@op
def matmul(a: Operand, b: Operand) -> Differentiated:
    """Compute `a @ b`, with NumPy's rules for vectors and for stacks of matrices.

    Args:
        a: [..., rows, depth], or [depth].
        b: [..., depth, columns], or [depth].
    """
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

    if min(a.ndim, b.ndim) > 1:
        return product(a, b), backward
    if xp is np:
        return a @ b, backward
    return product(left, right).squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)), backward


@op
@has_cuda_kernel
def dense(
    x: Operand, weight: Operand, bias: Operand = None, activation: ActivationName = "identity"
) -> Differentiated:
    """Compute activation(x·weightᵀ + bias), and give [..., out].

    Args:
        x: [..., in].
        weight: [out, in].
        bias: [out], or None.
        activation: The name of the activation that follows.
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
    """Compute a dense layer with one call each way, and one more for the weight's gradient."""
    dtype, backend = x.dtype, active_backend()
    fits = weight.dtype == dtype and weight.size and (bias is None or bias.dtype == dtype)
    if not (backend and backend.owns_products and fits):
        return None
    rows, weight = np.ascontiguousarray(as_rows(x, weight, bias)), np.ascontiguousarray(weight)
    mailbox, (entry, forward, back, saves_output) = (
        backend.mailbox,
        _dense_kernels(activation, dtype),
    )
    shape, is_identity = (len(rows), len(weight)), activation == "identity"
    is_bare, z = is_identity and bias is None, aligned_empty(shape, dtype)
    y = z if saves_output else aligned_empty(shape, dtype)
    if is_bare:
        launch(kernels.product.matrices, entry, mailbox, rows, weight, z, False, True)
    else:
        shift = repeated(np.zeros(shape[1], dtype) if bias is None else bias.ravel(), z.size)
        if bias is not None and len(shift) > len(bias):
            launch(np.copyto, shift.reshape(-1, len(bias)), bias)  # For when it has changed.
        launch(kernels.dense.forward, mailbox, entry, forward, rows, weight, shift, z, y)

    @selective
    def backward(dy: Array, wanted: Wanted = ALL_WANTED) -> tuple[Any, Any, Any]:
        dy = np.ascontiguousarray(dy if rows is x else dy.reshape(shape), dtype)
        dz, dbias = dy if is_identity else aligned_empty(shape, dtype), np.empty(shape[1], dtype)
        dx = aligned_empty(rows.shape, dtype) if wanted[0] else z[:0]
        if not is_bare:
            launch(
                kernels.dense.backward, mailbox, entry, back, dy, z, weight, shift, dz, dbias, dx
            )
        elif wanted[0]:
            launch(kernels.product.matrices, entry, mailbox, dz, weight, dx, False, False)

        def for_weight(out: Out) -> Array:
            if out is None or out.dtype != dtype or not out.flags.carray:
                out = aligned_empty(weight.shape, dtype)
            launch(kernels.product.matrices, entry, mailbox, dz, rows, out, True, False)
            return out

        return dx if rows is x or not wanted[0] else dx.reshape(x.shape), for_weight, dbias

    return y if rows is x else y.reshape(*x.shape[:-1], shape[1]), backward


@functools.cache
def _dense_kernels(activation: str, dtype: Any) -> tuple[Any, ...]:
    """Give the product's address, followed by the activation's `ActivationKernels`."""
    compiled = kernels.activation.compile_activation(*activation_named(activation), dtype)
    return kernels.product.entry(dtype, False), *compiled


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
