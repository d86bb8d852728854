"""Convolution, as a matrix product on the patches of the input."""

import math
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, composite, fused, op
from toolkit.autodiff.tape import ALL_WANTED, Wanted, selective
from toolkit.backend import Array, cpu
from toolkit.backend.arrays import aligned_empty, repeated
from toolkit.backend.cpu import kernels
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.device import current_mailbox
from toolkit.backend.products import product, product_entry
from toolkit.errors import UserError
from toolkit.ops.activations import ActivationName, activation_named, bias_and_activate
from toolkit.ops.patches import NO_POOLING, patches_of, pooling_of
from toolkit.ops.pooling import pooling_windows, window_max
from toolkit.ops.shapes import expand_dims, squeeze
from toolkit.ops.windows import Padding, Size, Windows, take_patches, windows_over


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
    """Cross-correlate sequences with filters, and give [N, new length, out].

    Args:
        x: [N, length, C].
        weight: [out, kernel, C/groups].
        bias: [out], or None.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros on each side: one number, one for each spatial axis, "valid" for none, or
            "same" for ⌈size/stride⌉ outputs, with any odd zero at the end.
        dilation: The spacing of a kernel's taps: one number, or one for each spatial axis.
        groups: The number of groups into which input and output channels are split.
        activation: The name of the activation that follows.
    """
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
    max_pool: Size | None = None,
) -> Operand:
    """Cross-correlate images with filters, and give [N, new height, new width, out].

    Args:
        x: [N, height, width, C].
        weight: [out, rows, columns, C/groups].
        bias: [out], or None.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros on each side: one number, one for each spatial axis, "valid" for none, or
            "same" for ⌈size/stride⌉ outputs, with any odd zero at the end.
        dilation: The spacing of a kernel's taps: one number, or one for each spatial axis.
        groups: The number of groups into which input and output channels are split.
        activation: The name of the activation that follows.
        max_pool: Gives the same as `max_pool2d` of this size on the result, which is then never
            stored.
    """
    _check(x, weight, bias, groups, 2)
    windows = windows_over(x.shape, 2, weight.shape[1:-1], stride, padding, dilation)
    if max_pool is None:
        return convolve(x, weight, bias, windows, groups, activation)
    pools = pooling_windows((len(x), *windows.grid, len(weight)), 2, max_pool, None, 0)
    return convolve_and_pool(x, weight, bias, windows, groups, activation, pools)


def _check(x: Operand, weight: Operand, bias: Operand, groups: int, rank: int) -> None:
    """Refuse shapes that do not make a convolution over `rank` spatial axes."""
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
@has_cuda_kernel
def convolve(
    x: Operand, weight: Operand, bias: Operand, windows: Windows, groups: int, activation: str
) -> Differentiated:
    """Convolve over the given windows, add the bias and activate: the op behind `conv2d`."""
    patches, put_back = take_patches(x, windows)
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
            return put_back(drows.transpose(1, 2, 0, 3).reshape(patches.shape))[0]

        return for_x, lambda out: product(dz.swapaxes(1, 2), rows).reshape(weight.shape), dbias

    return y, backward


@composite
def convolve_and_pool(
    x: Operand,
    weight: Operand,
    bias: Operand,
    windows: Windows,
    groups: int,
    activation: str,
    pools: Windows,
) -> Operand:
    """Apply `convolve`, and then max pooling over the windows `pools`."""
    return window_max(convolve(x, weight, bias, windows, groups, activation), pools)


@fused(convolve_and_pool)
@fused(convolve)
def _convolve_fused(
    x: Array,
    weight: Array,
    bias: Array,
    windows: Windows,
    groups: int,
    activation: str,
    pools: Windows | None = None,
) -> Differentiated | None:
    """Convolve, and perhaps pool, in one kernel each way. Unwanted gradients are skipped."""
    dtype, outputs, shape = x.dtype, len(weight), x.shape
    mixed = any(each is not None and each.dtype != dtype for each in (weight, bias))
    if windows.is_sparse:
        return None  # The kernels pad the whole image, and the plain code only the windows.
    if groups > 1 or mixed or not (entry := product_entry(dtype, by_table=True)):
        return None
    forward, back, saves_output = kernels.activation.compile_activation(
        *activation_named(activation), dtype
    )
    if pools and not saves_output:
        return None  # The kernel pools first, which needs an activation that never falls.
    mailbox, patches = current_mailbox(), patches_of(shape[1:], windows, outputs, dtype.itemsize)
    pooling = pooling_of((*windows.grid, outputs), pools) if pools else NO_POOLING
    sizes = shape[0], patches.group, math.prod(windows.grid), weight.size // outputs, outputs
    plan = sizes, patches.tables, pooling
    parts = min(shape[0], cpu.thread_pool.parts_for(mailbox, shape[0] * math.prod(sizes[2:]) // 8))
    y = aligned_empty((shape[0], *(pools or windows).grid, outputs), dtype)
    x, kept = x.ravel(), aligned_empty((y.size if pools or not saves_output else 0,), dtype)
    shift = repeated(np.zeros(outputs, dtype) if bias is None else bias.ravel(), y.size)

    def scratch(padded: slice) -> Array:
        """Allocate the kernels' scratch space, with zeros in the `padded` ones of its four."""
        made = aligned_empty((parts, 4, patches.scratch), dtype)
        made[:, padded] = 0
        return made

    inputs, results = (x, weight.reshape(outputs, -1).T.ravel(), shift), (y.ravel(), kept)
    kernels.convolution.forward(
        mailbox, (entry, forward), *plan, inputs, results, scratch(slice(1))
    )

    @selective
    def backward(dy: Array, wanted: Wanted = ALL_WANTED) -> tuple[Any, Any, Any]:
        inputs = x, np.asarray(dy, dtype).ravel(), shift, y.ravel() if saves_output else kept, kept
        margins, phases, offsets, places, covers = patches.transposed
        dx = (aligned_empty if covers else np.zeros)(shape, dtype) if wanted[0] else kept[:0]
        by_place = weight.reshape(outputs, -1, shape[3]).swapaxes(0, 1)
        filters = by_place[places if wanted[0] else places[:0]].ravel()
        dweights = aligned_empty((parts, weight.size if wanted[1] else 0), dtype)
        dbiases = np.zeros((parts, len(shift)), dtype)
        transposed = dx.ravel(), filters, margins, phases, offsets
        space = scratch(slice(0, 4 if wanted[0] else 1, 3))
        kernels.convolution.backward(
            mailbox, (entry, back), *plan, inputs, (dweights, dbiases), transposed, space
        )
        return (
            dx,
            lambda out: np.add.reduce(dweights).reshape(-1, outputs).T.reshape(weight.shape),
            lambda out: np.add.reduce(dbiases).reshape(-1, outputs).sum(axis=0),
        )

    return y, backward
