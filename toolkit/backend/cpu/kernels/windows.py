"""Max pooling, on flat arrays.

`taps` is [windows of one example, places in a window]: where each place's pixel starts. `pooling`
is (taps, the size of an example, the channels, whether each pixel is in just one window).
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import portion
from toolkit.backend.cpu.intrinsics.lanes import (
    filled,
    if_above,
    if_equal,
    load_some,
    store_some,
    width,
)
from toolkit.backend.cpu.intrinsics.scalar import subroutine


@subroutine
def pool_some(images: Array, examples: int, pooling: Any, peaks: Array, winners: Array) -> None:
    """Find each window's peak and its winner, which is the peak's place in it, as a float."""
    taps, size, channels, _ = pooling
    zero, one, lowest = filled(images, 0), filled(images, 1), filled(images, -np.inf)
    for n in range(examples):
        for c in range(0, channels, width(images)):
            start, to, count = n * size + c, n * len(taps) * channels + c, channels - c
            for window in range(len(taps)):
                peak, winner, place = lowest, zero, zero
                for tap in range(taps.shape[1]):
                    value = load_some(images, start + taps[window, tap], 0, count, lowest)
                    winner = if_above(value, peak, place, winner)
                    peak = if_above(value, peak, value, peak)
                    place = place + one
                store_some(peaks, to + window * channels, 0, count, peak)
                store_some(winners, to + window * channels, 0, count, winner)


@subroutine
def unpool_some(dpeaks: Array, winners: Array, examples: int, pooling: Any, images: Array) -> None:
    """Fill `images` with their gradient, by sending each peak's to its winner."""
    taps, size, channels, tiled = pooling
    zero, one = filled(images, 0), filled(images, 1)
    for n in range(examples):
        for k in range(0, 0 if tiled else size, width(images)):
            store_some(images, n * size + k, 0, size - k, zero)
        for c in range(0, channels, width(images)):
            start, source, count = n * size + c, n * len(taps) * channels + c, channels - c
            for window in range(len(taps)):
                dpeak = load_some(dpeaks, source + window * channels, 0, count, zero)
                winner, place = load_some(winners, source + window * channels, 0, count, zero), zero
                for tap in range(taps.shape[1]):
                    at, own = start + taps[window, tap], if_equal(winner, place, dpeak, zero)
                    store_some(
                        images,
                        at,
                        0,
                        count,
                        own if tiled else own + load_some(images, at, 0, count, zero),
                    )
                    place = place + one


def pool(
    images: Array, pooling: Any, peaks: Array, winners: Array, back: int, part: int, parts: int
) -> None:
    """Max-pool `images`, or with `back`, go from the peaks' gradient to that of the images."""
    first, last = portion(len(images) // pooling[1], part, parts)
    own, start = images[first * pooling[1] :], first * len(pooling[0]) * pooling[2]
    if back:
        unpool_some(peaks[start:], winners[start:], last - first, pooling, own)
    else:
        pool_some(own, last - first, pooling, peaks[start:], winners[start:])
