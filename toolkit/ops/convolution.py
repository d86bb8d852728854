"""Convolution, as a matrix product on the patches of the input."""

from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, fused, op
from toolkit.backend import Array, kernels
from toolkit.backend.arrays import repeated
from toolkit.backend.device import current_board
from toolkit.backend.products import product, product_entry
from toolkit.errors import UserError
from toolkit.ops.activations import (
    ActivationName,
    activation_named,
    bias_and_activate,
)
from toolkit.ops.shapes import expand_dims, squeeze
from toolkit.ops.windows import Padding, Size, Windows, windows_over

# A tile's patches and products stay in the second-level cache, unless that leaves too few rows.
_TILE_ELEMENTS, _FEWEST_ROWS = 64_000, 128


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
    dtype, outputs, entry = x.dtype, len(weight), product_entry(x.dtype)
    if (
        groups > 1
        or not entry
        or any(each is not None and each.dtype != dtype for each in (weight, bias))
    ):
        return None
    board, shape, x = current_board(), x.shape, x.ravel()
    there, back, suffices = kernels.activation.compile_activation(
        *activation_named(activation), dtype
    )
    y, depth = np.empty((shape[0], *windows.grid, outputs), dtype), weight.size // outputs
    z = np.empty(0 if suffices else y.size, dtype)
    shift = repeated(np.zeros(outputs, dtype) if bias is None else bias.ravel(), y.size)
    parts = min(shape[0], kernels.team.parts_for(board, y.size * depth // 8))
    lines = max(_TILE_ELEMENTS // (depth + outputs), _FEWEST_ROWS) // windows.grid[1] or 1
    plan = shape, tuple(windows), outputs, lines
    # A vector may spill over the end of the patches.
    room_shape = parts, lines * windows.grid[1] * (depth + outputs) + 16
    filters = weight.reshape(outputs, -1).T.ravel()
    kernels.convolution.forward(
        board, (entry, there), plan, x, filters, shift, z, y.ravel(), np.empty(room_shape, dtype)
    )

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        sums = np.empty((parts, weight.size), dtype), np.zeros((parts, len(shift)), dtype)
        done: list[Array] = []

        def run(dx: Array) -> Array:
            """One pass gives all three. The input's is asked for first, if it is wanted at all."""
            if dx.size or not done:
                sums[1].fill(0)
                inputs = x, weight.ravel(), shift, y.ravel() if suffices else z
                slopes = np.asarray(dy, dtype).ravel()
                kernels.convolution.backward(
                    board,
                    (entry, back),
                    plan,
                    inputs,
                    slopes,
                    dx.ravel(),
                    sums,
                    np.empty(room_shape, dtype),
                )
                done.append(dx)
            return dx

        def summed(place: int) -> Array:
            run(z[:0])
            return sums[place].sum(axis=0).reshape(-1, outputs)

        return (
            lambda out: run(np.empty(shape, dtype)),
            lambda out: summed(0).T.reshape(weight.shape),
            lambda out: summed(1).sum(axis=0),
        )

    return y, backward
