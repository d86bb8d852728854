"""Convolution, as a matrix product on the patches of the input."""

from typing import Any

from toolkit.autodiff import Differentiated, Operand, composite, fused, op
from toolkit.backend import Array
from toolkit.backend.cpu.activations import activation_jobs
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.products import owns_products, product, rounds_factors
from toolkit.errors import UserError
from toolkit.ops.activations import ActivationName, activation_named, bias_and_activate
from toolkit.ops.cpu.fused_convolution import FusedConvolution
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
    """Apply a 1D convolution (a cross-correlation, as in PyTorch). Returns [N, new length, out].

    Args:
        x: The input, [N, length, C].
        weight: The filters, [out, kernel, C/groups].
        bias: The bias, [out], or None.
        stride: The step between windows: one integer, or one for each spatial axis.
        padding: The zero padding on each side: one integer, one for each spatial axis, "valid" for
            none, or "same" for ⌈size/stride⌉ outputs, with the extra zero of an odd total at the
            end.
        dilation: The spacing between kernel elements: one integer, or one for each spatial axis.
        groups: The number of groups into which input and output channels are split.
        activation: The name of the activation to apply to the result, such as "relu".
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
    """Apply a 2D convolution, as in PyTorch. Returns [N, new height, new width, out].

    Args:
        x: The input, [N, height, width, C].
        weight: The filters, [out, kernel height, kernel width, C/groups].
        bias: The bias, [out], or None.
        stride: The step between windows: one integer, or one for each spatial axis.
        padding: The zero padding on each side: one integer, one for each spatial axis, "valid" for
            none, or "same" for ⌈size/stride⌉ outputs, with the extra zero of an odd total at the
            end.
        dilation: The spacing between kernel elements: one integer, or one for each spatial axis.
        groups: The number of groups into which input and output channels are split.
        activation: The name of the activation to apply to the result, such as "relu".
        max_pool: If given, `max_pool2d` with this kernel size is applied to the result, which is
            faster than a separate call.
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


@fused(convolve_and_pool, launches=True)
@fused(convolve, launches=True)
def _convolve_fused(
    x: Array,
    weight: Array,
    bias: Array,
    windows: Windows,
    groups: int,
    activation: str,
    pools: Windows | None = None,
) -> Differentiated | None:
    """Convolve, and perhaps pool, in one job each way."""
    is_mixed = any(each is not None and each.dtype != x.dtype for each in (weight, bias))
    if windows.is_sparse:
        return None  # The jobs pad the whole image, and the plain code only the windows.
    if groups > 1 or is_mixed or not owns_products(x.dtype):
        return None
    jobs = activation_jobs(*activation_named(activation), x.dtype)
    if pools and not jobs.saves_output:
        return None  # The job pools first, which needs an activation that never falls.
    is_bare = activation == "identity" and bias is None and not (pools or rounds_factors(x.dtype))
    layer = FusedConvolution(x, weight, bias, windows, None if is_bare else jobs, pools)
    return layer.forward(), layer.backward
