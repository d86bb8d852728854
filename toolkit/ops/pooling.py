"""Pooling. The stride is the kernel's size unless it is given."""

from collections.abc import Callable

import numpy as np

from toolkit.autodiff import Differentiated, Operand, fused, op
from toolkit.backend import Array, Shape, namespace
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous
from toolkit.errors import UserError
from toolkit.ops import reductions
from toolkit.ops.cpu.patches import pooling_of
from toolkit.ops.shapes import expand_dims, squeeze
from toolkit.ops.windows import Size, Windows, windows_over


def max_pool1d(
    x: Operand, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Operand:
    """Apply 1D max pooling, and return [N, new length, C]. Of ties, the first gets the gradient.

    Args:
        x: The input, [N, length, C].
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """
    return _pool(window_max, x, 1, kernel_size, stride, padding)


def max_pool2d(
    x: Operand, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Operand:
    """Apply 2D max pooling, and return [N, new height, new width, C].

    Of tied values, the first gets the gradient.

    Args:
        x: The input, [N, height, width, C].
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """
    return _pool(window_max, x, 2, kernel_size, stride, padding)


def avg_pool1d(
    x: Operand, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Operand:
    """Apply 1D average pooling, and return [N, new length, C]. Padding counts as zeros.

    Args:
        x: The input, [N, length, C].
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """
    return _pool(window_mean, x, 1, kernel_size, stride, padding)


def avg_pool2d(
    x: Operand, kernel_size: Size, stride: Size | None = None, padding: Size = 0
) -> Operand:
    """Apply 2D average pooling, and return [N, new height, new width, C].

    Padding counts as zeros.

    Args:
        x: The input, [N, height, width, C].
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """
    return _pool(window_mean, x, 2, kernel_size, stride, padding)


def global_avg_pool(x: Operand) -> Operand:
    """Average x over its spatial axes, from [N, ..., C] to [N, C]."""
    return reductions.mean(x, _spatial_axes(x))


def global_max_pool(x: Operand) -> Operand:
    """Take the largest value of x over its spatial axes, from [N, ..., C] to [N, C].

    Equal values share the gradient.
    """
    return reductions.max(x, _spatial_axes(x))


def _spatial_axes(x: Operand) -> tuple[int, ...]:
    if x.ndim < 3:
        raise UserError(f"global pooling needs input of shape [N, ..., C], got {x.shape}.")
    return tuple(range(1, x.ndim - 1))


def _pool(
    reduce: Callable[..., Operand],
    x: Operand,
    rank: int,
    size: Size,
    stride: Size | None,
    padding: Size,
) -> Operand:
    """Apply a pooling op over `rank` spatial axes. A sequence becomes an image of height 1."""
    windows = pooling_windows(x.shape, rank, size, stride, padding)
    return reduce(x, windows) if rank == 2 else squeeze(reduce(expand_dims(x, 1), windows), 1)


def pooling_windows(
    shape: Shape, rank: int, size: Size, stride: Size | None, padding: Size
) -> Windows:
    """Check a pooling's settings, and make its windows."""
    windows = windows_over(shape, rank, size, size if stride is None else stride, padding, 1)
    if any(2 * before > size for before, size in zip(windows.before, windows.size, strict=True)):
        raise UserError(f"expected at most half of the kernel's size, got {padding}.", "padding")
    return windows


@op
@has_cuda_kernel
def window_mean(x: Operand, windows: Windows) -> Differentiated:
    """Average each window of images: the op behind average pooling."""
    patches = windows.gather(x)
    shape, xp = patches.shape, namespace(x)
    return patches.mean(axis=3), lambda dy: (
        windows.scatter(xp.broadcast_to(dy[..., None, :] / shape[3], shape), x.shape),
    )


@op
@has_cuda_kernel
def window_max(x: Operand, windows: Windows) -> Differentiated:
    """Take the largest value in each window of images: the op behind max pooling."""
    xp, patches = namespace(x), windows.gather(x, -np.inf)
    winners = patches.real.argmax(axis=3)[..., None, :]
    won = winners == xp.arange(patches.shape[3])[:, None]
    y = xp.take_along_axis(patches, winners, 3)[..., 0, :]
    return y, lambda dy: (windows.scatter(xp.where(won, dy[..., None, :], 0), x.shape),)


@fused(window_max, launches=True)
def _window_max_fused(x: Array, windows: Windows) -> Differentiated | None:
    """Max-pool through a table of offsets, and keep each window's winner for the gradient."""
    if not processor().vector_bytes:
        return None
    shape = x.shape
    dtype = x.dtype
    parts = parts_for(x.size)
    pooling = pooling_of(x.shape[1:], windows)
    y, winners = (aligned_empty((len(x), *windows.grid, shape[3]), dtype) for _ in range(2))
    kernels.windows.pool(parts, contiguous(x).ravel(), pooling, y.ravel(), winners.ravel(), False)

    def backward(dy: Array) -> tuple[Array]:
        dx, dpeaks = aligned_empty(shape, dtype), contiguous(dy, dtype).ravel()
        kernels.windows.pool(parts, dx.ravel(), pooling, dpeaks, winners.ravel(), True)
        return (dx,)

    return y, backward
