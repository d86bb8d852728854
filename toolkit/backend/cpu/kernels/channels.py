"""Batch norm, with the addition and the ReLU that may follow it.

Arrays are flat. Each vector of coefficients is repeated to some period, so that loops are long.
`totals` is [threads, 2, period] in float64, and `given` is (mean, variance, weight, eps).
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import clear, portion
from toolkit.backend.cpu.intrinsics.scalar import inlined


def sums(u: Array, v: Array, centres: Any, relu: Any, totals: Array, part: int, parts: int) -> None:
    """Compute Σu and Σu·v, with u and v less their `centres`.

    `relu` is two empty arrays, or a ReLU's output and a place for u with its gradient applied.
    """
    period, first_sums, second_sums = totals.shape[2], totals[part, 0], totals[part, 1]
    (from_u, from_v), (outputs, passed), zero = centres, relu, u.dtype.type(0)
    clear(totals[part])
    first, last = portion(-(-len(u) // period), part, parts)
    for start in range(first * period, last * period, period):
        us, vs = u[start : start + period], v[start:]
        if len(outputs):
            ys, masked = outputs[start:], passed[start : start + period]
            for j in range(len(us)):
                value = us[j]
                masked[j] = zero if ys[j] <= 0 else value
            us = masked
        for j in range(len(us)):
            shifted = np.float64(us[j] - from_u[j])
            first_sums[j] += shifted
            second_sums[j] += shifted * (vs[j] - from_v[j])


@inlined()
def _over_threads(totals: Array, channel: int, channels: int) -> tuple[float, float]:
    first = second = 0.0
    for part in range(len(totals)):
        for j in range(channel, totals.shape[2], channels):
            first, second = first + totals[part, 0, j], second + totals[part, 1, j]
    return first, second


def measure(
    totals: Array, centre: Array, count: int, moments: Array, part: int, parts: int
) -> None:
    """Turn the `sums` of `count` rows into the mean, the variance and the unbiased variance."""
    for c in range(moments.shape[1]):
        first, second = _over_threads(totals, c, moments.shape[1])
        variance = second / count - (first / count) * (first / count)
        variance = 0 if variance < 0 else variance
        moments[0, c], moments[1, c] = centre[c] + first / count, variance
        moments[2, c] = variance * (count / max(count - 1, 1))


def forward_terms(given: Any, bias: Array, terms: Array, part: int, parts: int) -> None:
    """Fill in the `terms` with which `combine` normalises. The bias may be empty."""
    mean, variance, weight, eps = given
    for c in range(len(weight)):
        centre, scale = terms.dtype.type(mean[c]), weight[c] / np.sqrt(variance[c] + eps)
        shift = (centre - mean[c]) * scale + (bias[c] if len(bias) else 0)
        for j in range(c, terms.shape[1], len(weight)):
            terms[0, j], terms[1, j], terms[2, j], terms[3, j] = centre, scale, shift, 1


def backward_terms(
    given: Any, totals: Array, count: int, gradients: Any, terms: Array, part: int, parts: int
) -> None:
    """Fill in the `terms` with which `combine` makes dx, from the `sums` of dy and x.

    `gradients` is for the weight, the bias, the mean and the variance. `count` is the number of
    rows that the statistics were measured on, or 0 if they do not depend on x.
    """
    mean, variance, weight, eps = given
    for c in range(len(weight)):
        centre, inverse = terms.dtype.type(mean[c]), 1 / np.sqrt(variance[c] + eps)
        dbias, along = _over_threads(totals, c, len(weight))
        scale, dweight = weight[c] * inverse, (along + (centre - mean[c]) * dbias) * inverse
        gradients[0][c], gradients[1][c] = dweight, dbias
        gradients[2][c], gradients[3][c] = -scale * dbias, -scale * inverse * dweight / 2
        share = -scale / count if count else 0
        for j in range(c, terms.shape[1], len(weight)):
            terms[0, j], terms[1, j] = centre, share * inverse * dweight
            terms[2, j], terms[3, j] = share * dbias, scale


def combine(u: Array, v: Array, terms: Array, relu: int, y: Array, part: int, parts: int) -> None:
    """Compute y = (v − a)·b + c + u·d, for the rows a to d of `terms`, and perhaps its ReLU.

    u may be empty.
    """
    a, b, c, d, period = terms[0], terms[1], terms[2], terms[3], terms.shape[1]
    floor = v.dtype.type(0 if relu else -np.inf)
    first, last = portion(-(-len(v) // period), part, parts)
    for start in range(first * period, last * period, period):
        us, vs, ys = u[start:], v[start : start + period], y[start:]
        for j in range(len(vs) if len(u) else 0):
            z = (vs[j] - a[j]) * b[j] + c[j] + us[j] * d[j]
            ys[j] = floor if z <= floor else z
        for j in range(0 if len(u) else len(vs)):
            z = (vs[j] - a[j]) * b[j] + c[j]
            ys[j] = floor if z <= floor else z


def move(running: Array, measured: Array, momentum: float, part: int, parts: int) -> None:
    """Move a running statistic toward a measurement."""
    for c in range(len(running)):
        running[c] += momentum * (measured[c] - running[c])
