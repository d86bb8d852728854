"""Convolution, as a matrix product on the patches of the input."""

from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, fused, op
from toolkit.backend import Array, kernels
from toolkit.backend.device import current_board
from toolkit.backend.products import matrix_product, product
from toolkit.errors import UserError
from toolkit.ops.activations import (
    ActivationName,
    activation_named,
    bias_and_activate,
    bias_and_activate_fused,
)
from toolkit.ops.shapes import expand_dims, squeeze
from toolkit.ops.windows import Padding, Size, Windows, windows_over


def conv1d(
    x: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    activation: ActivationName = "identity",
) -> Operand:
    """`conv2d` for x [N, length, C] and weight [out, kernel, C/groups]."""
    _check(x, weight, bias, groups, 1)
    windows = windows_over(x.shape, 1, weight.shape[1:-1], stride, padding, dilation)
    return squeeze(
        convolve(expand_dims(x, 1), expand_dims(weight, 1), bias, windows, groups, activation), 1
    )


def conv2d(
    x: Operand,
    weight: Operand,
    bias: Operand = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    activation: ActivationName = "identity",
) -> Operand:
    """Cross-correlation of x [N, height, width, C] with weight [out, rows, columns, C/groups].

    `padding="same"` gives ⌈size/stride⌉ outputs, with any odd zero at the end.
    """
    _check(x, weight, bias, groups, 2)
    windows = windows_over(x.shape, 2, weight.shape[1:-1], stride, padding, dilation)
    return convolve(x, weight, bias, windows, groups, activation)


def _check(x: Operand, weight: Operand, bias: Operand, groups: int, rank: int) -> None:
    if (
        weight.ndim != rank + 2
        or groups < 1
        or len(weight) % groups
        or x.shape[-1:] != (weight.shape[-1] * groups,)
    ):
        raise UserError(
            f"a convolution with {groups} group(s) and a weight of shape {weight.shape}, "
            f"[out, *kernel, in/groups], cannot take input of shape {x.shape}. Channels come last."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise UserError(f"expected shape {weight.shape[:1]}, got {bias.shape}.", "bias")


@op
def convolve(
    x: Operand, weight: Operand, bias: Operand, windows: Windows, groups: int, activation: str
) -> Differentiated:
    patches = windows.gather(x)
    places, channels, outputs = patches.shape[3], weight.shape[3], len(weight)
    # [groups, windows, places·channels] against [groups, outputs of a group, places·channels].
    rows = (
        patches.reshape(-1, places, groups, channels)
        .transpose(2, 0, 1, 3)
        .reshape(groups, -1, places * channels)
    )
    filters = weight.reshape(groups, outputs // groups, -1)
    z = product(rows, filters.swapaxes(1, 2)).swapaxes(0, 1).reshape(*patches.shape[:3], outputs)
    y, finish = bias_and_activate(z, bias, activation_named(activation))

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        dz, dbias = finish(dy)
        dz = dz.reshape(-1, groups, outputs // groups).swapaxes(0, 1)

        def for_x(out: Array | None) -> Array:
            drows = product(dz, filters).reshape(groups, -1, places, channels)
            return windows.scatter(drows.transpose(1, 2, 0, 3).reshape(patches.shape), x.shape)

        return for_x, lambda out: product(dz.swapaxes(1, 2), rows).reshape(weight.shape), dbias

    return y, backward


@fused(convolve)
def _convolve_fused(
    x: Array, weight: Array, bias: Array, windows: Windows, groups: int, activation: str
) -> Differentiated | None:
    dtype = x.dtype
    if groups > 1 or weight.dtype != dtype or (bias is not None and bias.dtype != dtype):
        return None
    filters, multiply = np.ascontiguousarray(weight).reshape(len(weight), -1), matrix_product(dtype)
    rows = np.empty((len(x) * windows.grid[0] * windows.grid[1], filters.shape[1]), dtype)
    kernels.windows.gather(current_board(), x.ravel(), x.shape, tuple(windows), rows.ravel())
    z = np.empty((len(rows), len(filters)), dtype)
    multiply(rows, filters, z, False, True)
    y, finish = bias_and_activate_fused(z, bias, activation_named(activation))

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        dz, dbias = finish(dy.reshape(z.shape))

        def for_x(out: Array | None) -> Array:
            drows, dx = np.empty_like(rows), np.empty(x.shape, dtype)
            multiply(dz, filters, drows, False, False)
            kernels.windows.scatter(
                current_board(), drows.ravel(), x.shape, tuple(windows), dx.ravel()
            )
            return dx

        def for_weight(out: Array | None) -> Array:
            dfilters = np.empty_like(filters)
            multiply(dz, rows, dfilters, True, False)
            return dfilters.reshape(weight.shape)

        return for_x, for_weight, dbias

    return y.reshape(len(x), *windows.grid, -1), backward
