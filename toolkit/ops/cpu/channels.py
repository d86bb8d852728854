"""Batch norm with the CPU's jobs, which the fused forms of `ops.norms` share."""

from typing import Any, NamedTuple

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.backend import Array
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.elementwise import contiguous, repeated, repeats
from toolkit.ops.activations import no_bias


class AfterNorm(NamedTuple):
    """A ReLU that follows a norm, and the array that is added before it, or None."""

    shortcut: Array


def measure_channels(x: Array) -> Array:
    """Compute each channel's mean, variance and unbiased variance, as [3, C] in float64."""
    flat, channels = contiguous(x).ravel(), x.shape[-1]
    # Centred on the first row, so that a large mean costs the variance no precision.
    centre, moments = repeated(flat[:channels], x.size), aligned_empty((3, channels), np.float64)
    totals = _sums(flat, flat, (centre, centre), (flat[:0], flat[:0]))
    kernels.channels.measure(1, totals, centre, x.size // channels, moments)
    return moments


def by_channel(
    x: Array,
    weight: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    eps: float,
    *,
    of_batch: bool,
    then: AfterNorm | None = None,
) -> Differentiated:
    """Compute batch norm from a mean and a variance.

    Statistics `of_batch` have a part in the gradient of x. After the gradients of x, the weight and
    the bias comes that of the shortcut, or without `then`, those of the mean and the variance.
    """
    flat, dtype, shape, channels = contiguous(x).ravel(), x.dtype, x.shape, len(weight)
    given = (
        *(contiguous(each) for each in (mean, variance)),
        contiguous(weight),
        float(eps),
    )
    none, period = flat[:0], channels * repeats(channels, x.size)
    terms, y = aligned_empty((4, period), dtype), aligned_empty(flat.shape, dtype)
    kernels.channels.forward_terms(1, given, none if bias is None else contiguous(bias), terms)
    added = none if then is None or then.shortcut is None else contiguous(then.shortcut).ravel()
    kernels.channels.combine(parts_for(x.size), added, flat, terms, then is not None, y)
    outputs = none if then is None else y

    def backward(dy: Array) -> tuple[Any, ...]:
        dy = contiguous(dy, dtype).ravel()
        passed = aligned_empty(flat.shape, dtype) if len(outputs) else dy
        totals = _sums(dy, flat, (no_bias(period, dtype), terms[0]), (outputs, passed))
        sums, back = tuple(aligned_empty((4, channels), dtype)), aligned_empty(terms.shape, dtype)
        kernels.channels.backward_terms(
            1, given, totals, of_batch * flat.size // channels, sums, back
        )

        def for_x(out: Array | None) -> Array:
            dx = aligned_empty(shape, dtype)
            kernels.channels.combine(parts_for(dx.size), passed, flat, back, False, dx.ravel())
            return dx

        return for_x, *sums[:2], *([passed.reshape(shape)] if len(outputs) else sums[2:])

    return y.reshape(shape), backward


def _sums(u: Array, v: Array, centres: tuple[Array, Array], relu: tuple[Array, Array]) -> Array:
    totals = aligned_empty((parts_for(u.size), 2, len(centres[0])), np.float64)
    kernels.channels.sums(len(totals), u, v, centres, relu, totals)
    return totals
