"""Statistics of arrays that may be larger than memory, computed a block of rows at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend import Array, random
from toolkit.data.rules import is_first_version
from toolkit.data.splits import Rows

_BLOCK_VALUES = 1 << 18
_SAMPLE_ROWS = 2000
# The relative errors that a few operations leave, in float64 and in float32.
_NOISE, _NOISE_32 = 1e-14, 5e-7


class Moments(NamedTuple):
    """The mean, standard deviation and range for each place on the last axis.

    A constant has a `scale` of 1, also if rounding errors make it vary.
    """

    mean: Array
    scale: Array
    low: Array
    high: Array


def blocks(array: Array, count: int | None = None) -> Iterator[slice]:
    """Slices that cut `count` rows like those of `array` into pieces that suit the CPU's cache."""
    size = max(1, _BLOCK_VALUES // max(1, math.prod(array.shape[1:])))
    return (slice(k, k + size) for k in range(0, len(array) if count is None else count, size))


def moments(array: Array, rows: Array) -> Moments:
    """Compute the `Moments` of some rows.

    Blocks are joined by the stable update of Chan, Golub and LeVeque.
    """
    low, high = np.full(array.shape[-1], np.inf), np.full(array.shape[-1], -np.inf)
    count, mean, squares = 0, 0.0, 0.0
    for block in blocks(array, len(rows)):
        # With one channel in a row, NumPy's reductions are many times as fast.
        values = np.array(array[rows[block]].reshape(-1, array.shape[-1]).T, np.float64, order="C")
        low, high = np.minimum(low, values.min(axis=1)), np.maximum(high, values.max(axis=1))
        own, size = values.mean(axis=1), values.shape[1]
        values -= own[:, None]
        between = np.square(own - mean) * (count * size / (count + size))
        squares = squares + np.square(values, out=values).sum(axis=1) + between
        mean, count = mean + (own - mean) * (size / (count + size)), count + size
    steady = (low == high) | (squares == 0)
    for place in np.flatnonzero(~steady & _may_be_rounding(low, high)):
        sample = array[rows[:: -(-len(rows) // _SAMPLE_ROWS)]][..., place]
        steady[place] = is_constant(np.append(sample, [low[place], high[place]]))
    scale = np.where(steady, 1.0, np.sqrt(squares / count))
    return Moments(np.where(steady, low, mean), scale, low, high)


def mean_and_scale(array: Array, rows: Array, standardise: bool) -> tuple[Array, Array]:
    """What standardises the last axis by some rows, or zeros and ones, which change nothing."""
    width = array.shape[-1]
    return moments(array, rows)[:2] if standardise else (np.zeros(width), np.ones(width))


def is_constant(values: Array) -> bool:
    """Whether numbers are all one value, up to the rounding errors of float64 or float32."""
    low, high = float(values.min()), float(values.max())
    if low == high or is_first_version() or not _may_be_rounding(low, high):
        return low == high
    if high - low <= _NOISE * (size := max(-low, high)):
        return bool(size > 2**53 or (values % 1).any())  # Whole numbers are exact.
    # What is left of x − x is mostly 0 or has few digits, and tiny measurements have many.
    if size <= _NOISE and (np.mean(values == 0) > 0.5 or not (np.ldexp(values, 64) % 1).any()):
        return True
    # Large numbers such as times may differ this little for real, but take many values then.
    return high - low <= min(_NOISE_32 * size, 1e-3) and len(np.unique(values)) <= 8


def _may_be_rounding(low: Any, high: Any) -> Any:
    size = np.maximum(-low, high)
    return (high - low <= _NOISE_32 * size) | (size <= _NOISE)


def first_not_finite(array: Array) -> int | None:
    """The index of the first row with NaN or infinity in it, if there is one."""
    for block in blocks(array) if array.dtype.kind == "f" else ():
        if not (finite := np.isfinite(array[block])).all():
            return int(block.start + np.argwhere(~finite)[0, 0])
    return None


def repeated_rows(arrays: Sequence[Array], rows: Rows) -> int:
    """How many held-out examples equal a training example in all the arrays, by 64-bit hash."""
    hashes: Array = sum(_hashes(array, f"array {k}") for k, array in enumerate(arrays))
    trained, held = np.sort(hashes[rows.train]), np.sort(hashes[np.r_[rows.val, rows.test]])
    return int(np.count_nonzero(trained.take(np.searchsorted(trained, held), mode="clip") == held))


def _hashes(array: Array, purpose: str) -> Array:
    """A 64-bit hash of each row. `purpose` chooses the hash function."""
    width = math.prod(array.shape[1:])
    factors = random.bits(random.key(0, purpose), width) | np.uint64(1)
    hashes = np.empty(len(array), np.uint64)
    for block in blocks(array):
        words = np.ascontiguousarray(array[block]).reshape(-1, width).view(f"u{array.itemsize}")
        # The low bits of a float64 are mostly 0, and a product would push the others out.
        hashes[block] = (random.mix(words) if array.itemsize == 8 else words) @ factors
    return hashes
