"""Sliding windows over images, [N, height, width, C], for convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.backend import Array, Shape, namespace
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.errors import UserError
from toolkit.system.memory import require_room

Size: TypeAlias = int | Sequence[int]
"""One number for all spatial axes, or one for each."""

Padding: TypeAlias = Size | Literal["same", "valid"]
Pair: TypeAlias = tuple[int, int]

_LARGE_IMAGE = 1 << 20
_SPARSENESS = 256


class Windows(NamedTuple):
    """The geometry of a sliding window.

    Each field has one number for the height and one for the width.
    """

    size: Pair
    stride: Pair
    dilation: Pair
    before: Pair
    """The padding ahead of the first pixel."""
    grid: Pair
    """How many windows there are."""

    @property
    def is_sparse(self) -> bool:
        """Whether the padded image is far larger than the part that the windows cover."""
        axes = zip(self.grid, self.stride, self.size, self.dilation, strict=True)
        area = math.prod(
            (count - 1) * step + (size - 1) * gap + 1 for count, step, size, gap in axes
        )
        return area > max(_LARGE_IMAGE, _SPARSENESS * math.prod((*self.grid, *self.size)))

    def taps(self, shape: Shape) -> Iterator[tuple[Any, Any]]:
        """Yield two indices for each place in a window.

        The first, [:, rows, columns, place], picks the windows in which the place lies inside the
        image. The second picks the pixels that it then covers.
        """
        for i in range(self.size[0]):
            for j in range(self.size[1]):
                rows, columns = self._span(0, i, shape[1]), self._span(1, j, shape[2])
                place = i * self.size[1] + j
                yield (slice(None), rows[0], columns[0], place), (slice(None), rows[1], columns[1])

    def _span(self, axis: int, tap: int, length: int) -> tuple[slice, slice]:
        """Give, along one axis, the windows whose `tap` is inside the image, and its pixels."""
        offset, stride = tap * self.dilation[axis] - self.before[axis], self.stride[axis]
        first = max(0, -(offset // stride))
        last = max(first, min(self.grid[axis], (length - 1 - offset) // stride + 1))
        start = first * stride + offset
        return slice(first, last), slice(start, start + (last - first) * stride, stride)

    def gather(self, x: Array, outside: float = 0.0) -> Array:
        """Copy out every window, as [N, rows, columns, places, C]. Padding is `outside`."""
        shape = (len(x), *self.grid, self.size[0] * self.size[1], x.shape[3])
        if isinstance(x, np.ndarray):
            fix = "Use less padding, or a smaller kernel."
            require_room(math.prod(shape) * x.itemsize, f"windows of shape {shape}", fix)
        patches = namespace(x).full(shape, outside, x.dtype)
        for windows, pixels in self.taps(x.shape):
            patches[windows] = x[pixels]
        return patches

    def scatter(self, patches: Array, shape: Shape) -> Array:
        """Transpose `gather`: each pixel gets the sum over the places that cover it."""
        x = namespace(patches).zeros(shape, patches.dtype)
        for windows, pixels in self.taps(shape):
            x[pixels] += patches[windows]
        return x


@has_cuda_kernel
def take_patches(x: Array, windows: Windows) -> Differentiated:
    """Gather every window, and give the closure that scatters a gradient back."""
    return windows.gather(x), lambda dy: (windows.scatter(dy, x.shape),)


def per_axis(value: Size, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """Check the setting `name`, and give it as one whole number for each spatial axis."""
    sizes = tuple(value) if isinstance(value, Sequence) else (value,) * rank
    if len(sizes) != rank or not all(hasattr(n, "__index__") and n >= least for n in sizes):
        raise UserError(
            f"expected one or {rank} whole number(s) of at least {least}, got {value!r}.", name
        )
    return tuple(map(int, sizes))


def windows_over(
    shape: Shape, rank: int, size: Size, stride: Size, padding: Padding, dilation: Size
) -> Windows:
    """Check the settings of a window over `rank` spatial axes, and work out its geometry.

    A sequence is taken as an image of height 1.
    """
    if len(shape) != rank + 2:
        layout = "[N, length, C]" if rank == 1 else "[N, height, width, C]"
        raise UserError(f"expected input of shape {layout}, got {shape}.")
    sizes, strides = per_axis(size, rank, "kernel_size"), per_axis(stride, rank, "stride")
    gaps = per_axis(dilation, rank, "dilation")
    spans = [gap * (n - 1) + 1 for n, gap in zip(sizes, gaps, strict=True)]
    if padding == "same":
        totals = [span - 1 for span in spans]
    else:
        totals = [2 * n for n in per_axis(0 if padding == "valid" else padding, rank, "padding", 0)]
    counts = [(shape[1 + k] + totals[k] - spans[k]) // strides[k] + 1 for k in range(rank)]
    if min(counts) < 1:
        raise UserError(
            f"a window of size {tuple(spans)} does not fit in input of shape {shape}. "
            "Use a smaller kernel, more padding, or fewer layers that shrink the input."
        )

    def pair(values: Sequence[int], height: int = 1) -> Pair:
        return (height, values[0]) if rank == 1 else (values[0], values[1])

    return Windows(
        pair(sizes), pair(strides), pair(gaps), pair([n // 2 for n in totals], 0), pair(counts)
    )
