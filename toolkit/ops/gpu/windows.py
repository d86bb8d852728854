"""Convolution and pooling on the GPU."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.autodiff.tape import ALL_WANTED, NO_OUTS, Out, Outs, Wanted, placing
from toolkit.backend import Array, Shape, namespace
from toolkit.backend.cuda.launching import Kernels, empty, kernels_of, packed, source_in
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.ops.activations import ACTIVATIONS, activation_named
from toolkit.ops.convolution import convolve
from toolkit.ops.gpu.dense import dense_on_gpu
from toolkit.ops.pooling import window_max, window_mean
from toolkit.ops.windows import Windows, take_patches, windows_over

_WIDEST_LOAD = 16
_MOST_INT = 2**31 - 1


def _images(draw: Draw) -> Iterator[tuple[Array, Windows]]:
    x, wide = draw(2, 9, 7, 5), draw(2, 9, 7, 4)
    yield x, windows_over(x.shape, 2, size=(3, 2), stride=(2, 1), padding=1, dilation=1)
    yield wide, windows_over(x.shape, 2, size=2, stride=3, padding=0, dilation=(1, 2))


@functools.lru_cache(maxsize=256)
def _kernels(shape: Shape, windows: Windows, dtype: Any) -> tuple[Kernels, int] | None:
    """Give windows.cu for images of one shape, and the channels that a thread moves at once.

    It is None for a geometry whose numbers the kernels cannot hold.
    """
    axes = [(shape[1 + k], *(int(pair[k]) for pair in windows)) for k in range(2)]
    reach = max(
        n + size * gap + stride * cells + before for n, size, stride, gap, before, cells in axes
    )
    if reach > _MOST_INT:
        return None
    elements = (
        shape[0] * shape[3] * max(shape[1] * shape[2], math.prod(windows.grid + windows.size))
    )
    pack = math.gcd(shape[3], _WIDEST_LOAD // dtype.itemsize)
    down, sideways = (", ".join(map(str, axis)) for axis in axes)
    geometry = {"DOWN": down, "SIDEWAYS": sideways, "CHANNELS": shape[3], "PACK": pack}
    index = "int" if elements <= _MOST_INT else "long long"
    return kernels_of(source_in("windows.cu"), dtype, INDEX=index, **geometry), pack


def _aligned(x: Array, like: Array) -> Array:
    """Make an array contiguous, and let it start where the widest load can."""
    x = packed(x, like)
    return x.copy() if x.data.ptr % _WIDEST_LOAD else x


@cuda_kernel(take_patches, _images)
def _take_patches(x: Array, windows: Windows) -> Differentiated | None:
    if not (found := _kernels(x.shape, windows, x.dtype)):
        return None
    kernels, pack = found

    def move(name: str, source: Array, result: Array) -> Array:
        count = result.size // pack
        kernels.over_elements(name, count, _aligned(source, x), result, count)
        return result

    patches = empty(x, len(x), *windows.grid, math.prod(windows.size), x.shape[3])
    return move("im2col", x, patches), lambda dy: (move("col2im", dy, empty(x)),)


def _convolutions(draw: Draw, *only: str) -> Iterator[tuple[Any, ...]]:
    x, windows = next(_images(draw))
    for name in only or ACTIVATIONS:
        yield x / 8, draw(3, 3, 2, 5), draw(3), windows, 1, name


def _activation_of(*arguments: Any) -> tuple[str]:
    activation_named(arguments[5])  # A wrong name is the user's error, and no fault of a kernel.
    return (arguments[5],)


@cuda_kernel(convolve, _convolutions, _activation_of)
def _convolve(
    x: Array, weight: Array, bias: Array, windows: Windows, groups: int, activation: str
) -> Differentiated | None:
    """Convolve as a dense layer on the patches."""
    if groups > 1 or not (taken := _take_patches(x, windows)):
        return None
    (patches, put_back), filters = taken, weight.reshape(len(weight), -1)
    shape = patches.shape
    if not (layer := dense_on_gpu(patches.reshape(*shape[:3], -1), filters, bias, activation)):
        return None
    y, for_layer = layer

    @placing
    def backward(dy: Array, wanted: Wanted = ALL_WANTED, outs: Outs = NO_OUTS) -> tuple[Any, ...]:
        for_patches, for_filters, dbias = for_layer(dy, wanted, outs)

        def for_weight(out: Out) -> Array:
            if out is None or not out.flags.c_contiguous:
                return for_filters(None).reshape(weight.shape)
            for_filters(out.reshape(filters.shape))
            return out

        return lambda out: put_back(for_patches(None))[0], for_weight, dbias

    return y, backward


@cuda_kernel(window_max, _images)
def _window_max(x: Array, windows: Windows) -> Differentiated | None:
    return _pooled(x, windows, namespace(x).empty((len(x), *windows.grid, x.shape[3]), np.int32))


@cuda_kernel(window_mean, _images)
def _window_mean(x: Array, windows: Windows) -> Differentiated | None:
    return _pooled(x, windows, None)


def _pooled(x: Array, windows: Windows, winners: Array | None) -> Differentiated | None:
    """Pool by the maximum, whose places go to `winners`, or without them by the mean."""
    if not (found := _kernels(x.shape, windows, x.dtype)):
        return None
    kernels = found[0]

    def pool(name: str, source: Array, result: Array) -> Array:
        kernels.over_elements(name, result.size, packed(source, x), winners, result, result.size)
        return result

    y = empty(x, len(x), *windows.grid, x.shape[3])
    return pool("pool", x, y), lambda dy: (pool("pool_back", dy, empty(x)),)
