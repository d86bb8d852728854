"""Normalisation. `weight` and `bias` have one entry for each channel, the last axis."""

from typing import Any, NamedTuple

import numpy as np

from toolkit.autodiff import Differentiated, Operand, composite, fused, op, value_of
from toolkit.autodiff.op import is_fusable
from toolkit.autodiff.tape import ALL_WANTED, Out, Wanted, selective
from toolkit.backend import Array, cpu, namespace
from toolkit.backend.arrays import aligned_empty, repeated
from toolkit.backend.cpu import kernels
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.device import current_mailbox
from toolkit.errors import UserError
from toolkit.ops.arithmetic import floating, sqrt, sum_to


def rms_norm(x: Operand, weight: Operand = None, eps: float = 1e-6) -> Operand:
    """Compute weight·x/√(mean(x²) + eps), over the last axis.

    Args:
        x: [..., C].
        weight: The scale of each channel, [C], or None.
        eps: Added to the mean square, under the root.
    """
    _check(x, weight, None, 1)
    return normalize(x, weight, None, (x.ndim - 1,), eps, False)


@composite
def offset_rms_norm(x: Operand, weight: Operand, eps: float) -> Operand:
    """Compute `rms_norm` with the factor 1 + weight."""
    return rms_norm(x, 1 + weight, eps)


def layer_norm(
    x: Operand, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Operand:
    """Compute weight·(x − mean)/√(variance + eps) + bias, over the last axis.

    Args:
        x: [..., C].
        weight: The scale of each channel, [C], or None.
        bias: The shift of each channel, [C], or None.
        eps: Added to the variance, under the root.
    """
    _check(x, weight, bias, 1)
    return normalize(x, weight, bias, (x.ndim - 1,), eps, True)


def group_norm(
    x: Operand, num_groups: int, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Operand:
    """Normalise as `layer_norm`, over all positions of an example and each group of channels.

    Args:
        x: [N, ..., C].
        num_groups: The number of groups, which must divide C.
        weight: The scale of each channel, [C], or None.
        bias: The shift of each channel, [C], or None.
        eps: Added to the variance, under the root.
    """
    _check(x, weight, bias, 2)
    if num_groups < 1 or x.shape[-1] % num_groups:
        raise UserError(f"{num_groups} groups do not divide the channels of shape {x.shape}.")
    split = (num_groups, x.shape[-1] // num_groups)
    weight, bias = (None if each is None else each.reshape(split) for each in (weight, bias))
    grouped = x.reshape(len(x), -1, *split)
    return normalize(grouped, weight, bias, (1, 3), eps, True).reshape(x.shape)


def batch_norm(
    x: Operand,
    running_mean: Array = None,
    running_var: Array = None,
    weight: Operand = None,
    bias: Operand = None,
    *,
    eps: float = 1e-5,
) -> Operand:
    """Normalise as `layer_norm`, over all axes but the last, or with running statistics.

    Args:
        x: [N, ..., C].
        running_mean: [C], or None to use the batch's own statistics.
        running_var: [C], given together with `running_mean`.
        weight: The scale of each channel, [C], or None.
        bias: The shift of each channel, [C], or None.
        eps: Added to the variance, under the root.
    """
    _check(x, weight, bias, 2)
    if running_mean is None and running_var is None:
        return normalize(x, weight, bias, tuple(range(x.ndim - 1)), eps, True)
    if any(getattr(each, "shape", None) != x.shape[-1:] for each in (running_mean, running_var)):
        raise UserError(f"running_mean and running_var must both have shape {x.shape[-1:]}.")
    return rescale(x, weight, bias, running_mean, running_var, eps)


def training_batch_norm(
    x: Operand, weight: Operand, bias: Operand, eps: float
) -> tuple[Operand, Array]:
    """Compute `batch_norm` with the batch's own statistics, and give its `channel_moments` too."""
    _check(x, weight, bias, 2)
    moments = channel_moments(value_of(x).real)
    return normalize_batch(x, weight, bias, eps, BatchMoments(moments)), moments


def _check(x: Operand, weight: Operand, bias: Operand, least_rank: int) -> None:
    if x.ndim < least_rank:
        raise UserError(f"this norm needs at least {least_rank} axes, got shape {x.shape}.")
    for name, each in (("weight", weight), ("bias", bias)):
        if each is not None and each.shape != x.shape[-1:]:
            raise UserError(
                f"a norm with a {name} of shape {each.shape} cannot take input of shape {x.shape}. "
                "Channels come last."
            )


@op
@has_cuda_kernel
def normalize(
    x: Operand, weight: Operand, bias: Operand, axes: tuple[int, ...], eps: float, centre: bool
) -> Differentiated:
    """Scale x to a mean square of 1 over `axes`, then apply the weight and the bias.

    With `centre`, the mean is subtracted first. This is the op behind every norm.
    """

    def mean(values: Array) -> Array:
        # Along a leading axis NumPy adds one by one, which float32 cannot afford.
        wide = np.promote_types(values.dtype, np.float64)
        return values.mean(axis=axes, keepdims=True, dtype=wide).astype(values.dtype)

    x = floating(x)
    centred = x - mean(x) if centre else x
    scale = 1 / namespace(x).sqrt(mean(centred * centred) + eps)
    unit = centred * scale
    y = unit if weight is None else unit * weight

    def backward(dy: Array) -> tuple[Any, Any, Any]:
        def for_x(out: Out) -> Array:
            dunit = dy if weight is None else dy * weight
            return scale * ((dunit - mean(dunit) if centre else dunit) - unit * mean(dunit * unit))

        return for_x, lambda out: sum_to(dy * unit, weight), lambda out: sum_to(dy, bias)

    return y if bias is None else y + bias, backward


@fused(normalize)
def _normalize_fused(
    x: Array, weight: Array, bias: Array, axes: tuple[int, ...], eps: float, centre: bool
) -> Differentiated | None:
    """Normalise over the last axis, or over all the others. Groups go to the plain code."""
    dtype, width = x.dtype, x.shape[-1]
    if weight is None or any(each is not None and each.dtype != dtype for each in (weight, bias)):
        return None
    if axes == tuple(range(x.ndim - 1)) and centre:
        return _by_channel(x, weight, bias, *_moments_fused(x), eps, of_batch=True)
    if axes != (x.ndim - 1,):
        return None
    mailbox = current_mailbox()
    rows, weight = np.ascontiguousarray(x).reshape(-1, width), np.ascontiguousarray(weight)
    shift = np.zeros(width, dtype) if bias is None else np.ascontiguousarray(bias)
    y, moments = aligned_empty(rows.shape, rows.dtype), aligned_empty((len(rows), 2), dtype)
    kernels.sequences.normalize(mailbox, rows, weight, shift, dtype.type(eps), centre, y, moments)

    @selective
    def backward(dy: Array, wanted: Wanted = ALL_WANTED) -> tuple[Array, ...]:
        dx, parts = aligned_empty(rows.shape, dtype), cpu.thread_pool.parts_for(mailbox, x.size)
        # The spare rows keep threads off each other's cache lines.
        sums = np.zeros((parts, 4, width if wanted[1] or wanted[2] else 0), dtype)
        dy = np.ascontiguousarray(dy, dtype).reshape(rows.shape)
        kernels.sequences.normalize_gradient(mailbox, dy, rows, weight, moments, centre, dx, sums)
        return dx.reshape(x.shape), *np.add.reduce(sums)[:2]

    return y.reshape(x.shape), backward


@composite
def rescale(
    x: Operand, weight: Operand, bias: Operand, mean: Array, variance: Array, eps: float
) -> Operand:
    """Normalise each channel with a given mean and variance, then apply the weight and bias."""
    y = (x - mean) * ((1 if weight is None else weight) / sqrt(variance + eps))
    return y if bias is None else y + bias


@fused(rescale)
def _rescale_fused(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, eps: float
) -> Differentiated | None:
    if weight is None or any(
        each is not None and each.dtype != x.dtype for each in (weight, bias, mean, variance)
    ):
        return None
    return _by_channel(x, weight, bias, mean, variance, eps, of_batch=False)


@has_cuda_kernel
def channel_moments(x: Array) -> Array:
    """Compute each channel's mean, variance and unbiased variance, as [3, C] in float64."""
    if is_fusable(x):
        mean, variance = _moments_fused(x)
    else:
        rows = x.reshape(-1, x.shape[-1])
        mean, variance = rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)
    count = x.size // x.shape[-1]
    return namespace(x).stack([mean, variance, variance * (count / max(count - 1, 1))])


class BatchMoments(NamedTuple):
    """A batch's `channel_moments`, which kernels need not measure again. They are no operand."""

    values: Array


@composite
def normalize_batch(
    x: Operand, weight: Operand, bias: Operand, eps: float, moments: BatchMoments
) -> Operand:
    """Compute `normalize` over all axes but the last."""
    return normalize(x, weight, bias, tuple(range(x.ndim - 1)), eps, True)


@fused(normalize_batch)
def _normalize_batch_fused(
    x: Array, weight: Array, bias: Array, eps: float, moments: BatchMoments
) -> Differentiated | None:
    if weight.dtype != x.dtype or bias.dtype != x.dtype:
        return None
    return _by_channel(x, weight, bias, moments.values[0], moments.values[1], eps, of_batch=True)


def _moments_fused(x: Array) -> tuple[Array, Array]:
    """Compute each channel's mean and variance with the CPU's kernels."""
    # About one of the values, so that a large mean costs the variance no digits.
    rows = x.reshape(-1, x.shape[-1])
    first, second = _channel_sums(rows, rows, rows[0], rows[0]) / len(rows)
    return rows[0] + first, np.maximum(second - first * first, 0)


def _by_channel(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, eps: float, of_batch: bool
) -> Differentiated:
    """Compute batch norm with the CPU's kernels, from a mean and a variance.

    Statistics `of_batch` have a part in the gradient of x. Others get gradients of their own.
    """
    inverse, centre, zero = 1 / np.sqrt(variance + eps), mean.astype(x.dtype), np.zeros_like(mean)
    scale, count = weight * inverse, x.size // len(mean)
    shift = (centre - mean) * scale + (0 if bias is None else bias)
    y = _combined(x[:0], x, centre, scale, shift)

    def backward(dy: Array) -> tuple[Any, ...]:
        dy = dy.astype(x.dtype, copy=False)
        dbias, along = _channel_sums(dy, x, zero, centre)
        dweight = (along + (centre - mean) * dbias) * inverse
        share = -scale / count if of_batch else zero
        terms = centre, share * inverse * dweight, share * dbias, scale
        given = [] if of_batch else [-scale * dbias, -scale * inverse * dweight / 2]
        sums = (each.astype(x.dtype) for each in (dweight, dbias, *given))
        return lambda out: _combined(dy, x, *terms), *sums

    return y, backward


def _channel_sums(u: Array, v: Array, *centres: Array) -> Array:
    """Give Σ(u − a) and Σ(u − a)·(v − b) for each channel, where a and b are its `centres`."""
    mailbox, long = current_mailbox(), repeated(np.array(centres, v.dtype), v.size)
    totals = np.zeros((cpu.thread_pool.parts_for(mailbox, v.size), *long.shape))
    kernels.channels.sums(mailbox, u.ravel(), v.ravel(), long, totals)
    return totals.reshape(len(totals), 2, -1, v.shape[-1]).sum(axis=(0, 2))


def _combined(u: Array, v: Array, *terms: Array) -> Array:
    """Give (v − a)·b + c + u·d, where a to d are each channel's `terms`. An empty u has no d."""
    y = aligned_empty(v.shape, v.dtype)
    long = repeated(np.array(terms, v.dtype), v.size)
    kernels.channels.combine(current_mailbox(), u.ravel(), v.ravel(), long, y.ravel())
    return y
