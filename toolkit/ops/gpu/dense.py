"""Dense layers, activations and dropout on the GPU."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.autodiff.tape import ALL_WANTED, NO_OUTS, Out, Outs, Wanted, placing
from toolkit.backend import Array, Shape
from toolkit.backend.cuda import cublas
from toolkit.backend.cuda.launching import (
    THREADS,
    Kernels,
    columns_of,
    empty,
    kernels_in,
    packed,
    result_like,
)
from toolkit.backend.cuda.printing import activation_kernels
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.backend.cuda.runtime import dropped_bits
from toolkit.ops.activations import ACTIVATIONS, Activation, activation_named, bias_and_activate
from toolkit.ops.decoder import gated_gelu, half_of
from toolkit.ops.dropout import dropout, threshold_of
from toolkit.ops.linear import as_rows, dense

_IDENTITY = ACTIVATIONS["identity"]
# The layers for which one kernel of ours is faster than cuBLAS and a second launch: those of any
# size that are this shallow, and those with this few outputs that are not deep.
_SHALLOW, _FEW_OUTPUTS, _DEEP = 16, 1 << 15, 256
_SIDE = 16


def _activations(draw: Draw, *only: Activation) -> Iterator[tuple[Any, ...]]:
    for each in only or ACTIVATIONS.values():
        yield draw(9, 37), draw(37), each
        if each is not _IDENTITY:
            yield draw(301), None, each


@cuda_kernel(bias_and_activate, _activations, lambda z, bias, activation: (activation,))
def _bias_and_activate(z: Array, bias: Array, activation: Activation) -> Differentiated | None:
    """Add the bias and activate in one kernel. A bare identity needs none."""
    if bias is None and activation is _IDENTITY:
        return None
    kernels, z, bias = _kernels_for(activation, z), packed(z), packed(bias)
    y = _activated(kernels, z, bias)
    return y, lambda dy: _activation_back(kernels, activation, dy, z, bias, y, None)


def _kernels_for(activation: Activation, like: Array) -> Kernels:
    return activation_kernels(*activation, like.dtype, dropped_bits(like))


def _activated(kernels: Kernels, z: Array, bias: Array) -> Array:
    y, width = empty(z), 1 if bias is None else bias.size
    kernels.over_elements("activate", z.size, z, bias, z.size, width, y)
    return y


def _activation_back(
    kernels: Kernels, activation: Activation, dy: Array, z: Array, bias: Array, y: Array, out: Out
) -> tuple[Array, Array | None]:
    """Compute the gradients of z and of the bias in one launch. The latter may go to `out`."""
    dy = packed(dy, z)
    dz = None if activation is _IDENTITY else empty(z)
    if bias is not None:
        out, columns = result_like(bias, out), columns_of(z.size // bias.size, bias.size)
        kernels.over_columns("activate_back_and_sum", columns, dy, z, bias, y, dz, out)
    elif dz is not None:
        kernels.over_elements("activate_back", z.size, dy, z, y, z.size, dz)
    return dy if dz is None else dz, out


def _layers(draw: Draw, *only: str) -> Iterator[tuple[Any, ...]]:
    for name in only or ACTIVATIONS:
        yield draw(2, 9, 70) / 8, draw(19, 70), draw(19), name
        yield draw(3, _DEEP + 1) / 16, draw(5, _DEEP + 1), None, name


def _activation_of(
    x: Array, weight: Array, bias: Array = None, activation: str = "identity"
) -> Any:
    activation_named(activation)  # A wrong name is the user's error, and no fault of a kernel.
    return (activation,)


@cuda_kernel(dense, _layers, _activation_of)
def dense_on_gpu(
    x: Array, weight: Array, bias: Array = None, activation: str = "identity"
) -> Differentiated | None:
    """Compute a dense layer. The gradients of its parameters go straight to their buffers."""
    if any(each is not None and each.dtype != x.dtype for each in (weight, bias)):
        return None
    rows, bias, chosen = as_rows(x, weight, bias), packed(bias), activation_named(activation)
    (count, depth), width, kernels = rows.shape, len(weight), _kernels_for(chosen, x)
    is_bare, shape = bias is None and chosen is _IDENTITY, x.shape
    if not is_bare and (depth <= _SHALLOW or (depth <= _DEEP and count * width <= _FEW_OUTPUTS)):
        z, y, blocks = empty(x, count, width), empty(x, count, width), -(-count // _SIDE)
        given = packed(rows), packed(weight), bias, count, depth, width, z, y
        kernels.launch("small_dense", blocks * -(-width // _SIDE), THREADS, *given)
    else:
        rows, weight = cublas.factor(rows), cublas.factor(weight)
        z = cublas.product(rows, weight.T)
        y = z if is_bare else _activated(kernels, z, bias)

    @placing
    def backward(dy: Array, wanted: Wanted = ALL_WANTED, outs: Outs = NO_OUTS) -> tuple[Any, ...]:
        dy, out = dy.reshape(count, width), None if bias is None else outs[2]
        dz, dbias = _activation_back(kernels, chosen, dy, z, bias, y, out)
        dz = cublas.factor(dz)
        return (
            lambda out: cublas.product(dz, weight).reshape(shape),
            lambda out: cublas.product(dz.T, rows, out),
            dbias,
        )

    return y.reshape(*shape[:-1], width), backward


@cuda_kernel(gated_gelu, lambda draw: [(draw(3, 5, 74),)])
def _gated_gelu(u: Array) -> Differentiated:
    """Compute `gated_gelu` with one kernel each way."""
    kernels, half, u = _kernels_for(ACTIVATIONS["gelu"], u), half_of(u), packed(u)
    y = empty(u, *u.shape[:-1], half)
    kernels.over_elements("gate", y.size, u, y.size, half, y)

    def backward(dy: Array) -> tuple[Array]:
        du = empty(u)
        kernels.over_elements("gate_back", y.size, packed(dy, u), u, y.size, half, du)
        return (du,)

    return y, backward


def mask_arguments(shape: Shape, p: float, key: Any, first_example: int) -> tuple[Any, ...]:
    """Give a kernel's `MASK` for dropout. The key is a number, or one on the device."""
    keys = (np.uint64(key), None) if isinstance(key, int | np.integer) else (np.uint64(0), key)
    return *keys, threshold_of(p), first_example * math.prod(shape[1:]), float(1 / (1 - p))


@cuda_kernel(dropout, lambda draw: [(draw(7, 43), 0.3, 2**64 - 5, 2)])
def _dropout(x: Array, p: float, key: Any, first_example: int = 0) -> Differentiated:
    """Apply dropout without storing its mask: the backward pass draws it again."""
    kernels, mask = kernels_in("dropout", x), mask_arguments(x.shape, p, key, first_example)

    def apply(values: Array) -> Array:
        y = empty(x)
        kernels.over_elements("drop", x.size, packed(values, x), *mask, x.size, y)
        return y

    return apply(x), lambda dy: (apply(dy),)
