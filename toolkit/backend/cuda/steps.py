"""The launches of a training step's bookkeeping, none of which uploads or waits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array, namespace
from toolkit.backend.cuda.launching import THREADS, Kernels, kernels_of, source_in

# The entries of a list that one launch takes as its arguments, which may have 4 KiB.
_AT_ONCE = 32
_WORDS = np.uint64, _AT_ONCE
_NUMBERS = np.dtype([("addresses", *_WORDS), ("values", *_WORDS)])
_MOVES = np.dtype(
    [("running", *_WORDS), ("measured", *_WORDS), ("sizes", *_WORDS), ("momenta", float, _AT_ONCE)]
)
_NO_BATCH = (None, None, 0) * 2
_BYTES_A_THREAD = 16


def step_kernels(dtype: Any = "f") -> Kernels:
    """Give the kernels of steps.cu."""
    return kernels_of(source_in("steps.cu"), np.dtype(dtype), AT_ONCE=_AT_ONCE)


def take_batch(inputs: Array, targets: Array, rows: Array) -> tuple[Array, Array]:
    """Take some rows of both contiguous arrays, in one launch."""
    xp, given, taken = namespace(rows), [], []
    for x in (inputs, targets):
        taken.append(xp.empty((len(rows), *x.shape[1:]), x.dtype))
        given += [x, taken[-1], x.nbytes // len(x)]
    step_kernels().over_elements("take_batch", _threads_for(taken), *given, rows, len(rows))
    return taken[0], taken[1]


class Feed:
    """Writes numbers from the host to fixed `addresses` on the device. Each has 64 bits."""

    def __init__(self, addresses: Sequence[int]) -> None:
        self._launches = []
        for start in range(0, max(len(addresses), 1), _AT_ONCE):
            own, numbers = addresses[start : start + _AT_ONCE], np.zeros(1, _NUMBERS)
            numbers["addresses"][0, : len(own)] = own
            part = slice(start, start + _AT_ONCE)
            self._launches.append((numbers, numbers["values"][0, : len(own)], part))

    def write(self, words: Array, copies: Sequence[tuple[Array, Array]] = ()) -> None:
        """Write the numbers, as uint64. `copies` has a batch's two arrays, each with its place."""
        batch = [each for x, place in copies for each in (x, place, x.nbytes)]
        threads = _threads_for([x for x, _ in copies])
        for numbers, values, part in self._launches:
            values[...] = words[part]
            given = numbers, len(values), *(batch or _NO_BATCH)
            step_kernels().over_elements("feed", threads, *given)
            batch, threads = [], 1


def move_statistics(moves: Sequence[tuple[Array, Array, float]], unless: Array) -> None:
    """Move running statistics toward float64 measurements, each by its momentum.

    Nothing moves if `unless`, an int64 on the device, is not 0.
    """
    for start in range(0, len(moves), _AT_ONCE):
        own, given = moves[start : start + _AT_ONCE], np.zeros(1, _MOVES)
        rows = [(x.data.ptr, measured.data.ptr, x.size, rate) for x, measured, rate in own]
        for name, column in zip(_MOVES.names or (), zip(*rows, strict=True), strict=True):
            given[name][0, : len(own)] = column
        step_kernels(own[0][0].dtype).launch("move_statistics", len(own), THREADS, given, unless)


def _threads_for(copied: Sequence[Array]) -> int:
    return 1 + max((int(x.nbytes) for x in copied), default=0) // _BYTES_A_THREAD
