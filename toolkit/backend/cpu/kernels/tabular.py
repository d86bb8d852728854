"""The kernels of the table models: piecewise-linear embeddings, and an ensemble's own scales."""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import portion
from toolkit.backend.cpu.intrinsics.scalar import inlined

_NO_ROW = 2.0**62


@inlined()
def _locate(edges: Array, value: float) -> tuple[int, float, float]:
    """The bin of a value, the share of that bin which lies below it, and the value within range."""
    held = edges[0] if value < edges[0] else edges[-1] if value > edges[-1] else value
    place = 0
    for b in range(1, len(edges) - 1):  # Counting vectorises, where a search would branch.
        place += edges[b] < held
    width = edges[place + 1] - edges[place]
    return place, (held - edges[place]) / width if width > 0 else held - held, held


def embed(
    x: Array, edges: Array, parameters: Any, y: Array, scratch: Array, part: int, parts: int
) -> None:
    """Compute `piecewise_linear`. The sum over the bins below a value is looked up.

    `scratch` is [threads, bins, width].
    """
    (rises, slope, bias), below = parameters, scratch[part]
    first, last = portion(x.shape[1], part, parts)
    for f in range(first, last):
        for b in range(len(below)):
            for d in range(y.shape[2]):
                below[b, d] = below[b - 1, d] + rises[f, b - 1, d] if b else bias[f, d]
        for n in range(len(x)):
            place, share, held = _locate(edges[f], x[n, f])
            for d in range(y.shape[2]):
                y[n, f, d] = below[place, d] + share * rises[f, place, d] + held * slope[f, d]


def embed_backward(
    x: Array, edges: Array, dy: Array, gradients: Any, scratch: Array, part: int, parts: int
) -> None:
    """Add the gradients of `embed` to arrays of zeros."""
    (drises, dslope, dbias), totals = gradients, scratch[part]
    first, last = portion(x.shape[1], part, parts)
    for f in range(first, last):
        for b in range(len(totals)):
            for d in range(dy.shape[2]):
                totals[b, d] = 0
        for n in range(len(x)):
            place, share, held = _locate(edges[f], x[n, f])
            for d in range(dy.shape[2]):
                totals[place, d] += dy[n, f, d]
                drises[f, place, d] += share * dy[n, f, d]
                dslope[f, d] += held * dy[n, f, d]
        for b in range(len(totals) - 1, -1, -1):
            for d in range(dy.shape[2]):
                drises[f, b, d] += dbias[f, d]  # By now, the sum over all higher bins.
                dbias[f, d] += totals[b, d]


def find_rows(codes: Array, bounds: Array, rows: Array, part: int, parts: int) -> None:
    """Compute the `rows` that `embed_codes` looks up. That of a NaN is out of range."""
    for n in range(len(codes)):
        for f in range(codes.shape[1]):
            row = codes[n, f] + bounds[0, f]
            rows[n, f] = min(max(row, bounds[0, f] - 1), bounds[1, f]) if row == row else _NO_ROW


def spread(x: Array, scale: Array, y: Array, part: int, parts: int) -> None:
    """Compute y[n, k] = x[n]·scale[k]."""
    first, last = portion(len(x), part, parts)
    for n in range(np.uint64(first), np.uint64(last)):
        for k in range(len(scale)):
            for j in range(x.shape[1]):
                y[n, k, j] = x[n, j] * scale[k, j]


def spread_backward(
    x: Array, scale: Array, dy: Array, dx: Array, sums: Array, part: int, parts: int
) -> None:
    """Add the gradients of `spread` to dx, and to each thread's `sums` for the scale."""
    first, last = portion(len(x), part, parts)
    for n in range(np.uint64(first), np.uint64(last)):
        for k in range(len(scale)):
            for j in range(x.shape[1]):
                dx[n, j] += dy[n, k, j] * scale[k, j]
            for j in range(x.shape[1]):
                sums[part, k, j] += dy[n, k, j] * x[n, j]


def finish(z: Array, own: Any, kept: Array, factor: Any, y: Array, part: int, parts: int) -> None:
    """Compute y = dropout(relu(z·a + b))·c, where `own` is (a, b, c).

    `kept` is dropout's mask, with one row or one for each of z's, and `factor` is its factor.
    """
    (a, b, c), (first, last) = own, portion(len(z), part, parts)
    for n in range(first, last):
        inputs, mask, outputs = z[n], kept[n % len(kept)], y[n]
        for j in range(len(a)):
            value = inputs[j] * a[j] + b[j]
            is_off = (value <= 0) | (mask[j] == 0)
            outputs[j] = value * (factor - factor if is_off else factor) * c[j]


def finish_backward(
    z: Array,
    own: Any,
    kept: Array,
    factor: Any,
    dy: Array,
    dz: Array,
    sums: Array,
    part: int,
    parts: int,
) -> None:
    """Compute dz, and add Σg·z and Σg to each thread's `sums`, where g is dy behind the masks."""
    (a, b, c), (first, last), with_z, plain = (
        own,
        portion(len(z), part, parts),
        sums[part, 0],
        sums[part, 1],
    )
    for n in range(first, last):
        inputs, mask, incoming, outputs = z[n], kept[n % len(kept)], dy[n], dz[n]
        # With more arrays in one loop, the compiler would fear an overlap and not vectorise it.
        for j in range(len(a)):
            is_off = (inputs[j] * a[j] + b[j] <= 0) | (mask[j] == 0)
            outputs[j] = incoming[j] * (factor - factor if is_off else factor)
        for j in range(len(a)):
            with_z[j] += outputs[j] * inputs[j]
            plain[j] += outputs[j]
        for j in range(len(a)):
            outputs[j] *= a[j] * c[j]
