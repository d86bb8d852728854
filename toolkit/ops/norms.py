"""Normalisation. `weight` and `bias` have one entry for each channel, the last axis."""

from typing import Any, NamedTuple

import numpy as np

from toolkit.autodiff import Differentiated, Operand, composite, fused, op, value_of
from toolkit.autodiff.op import is_fusable
from toolkit.autodiff.tape import ALL_WANTED, Out, Wanted, selective
from toolkit.backend import Array, namespace
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous, total
from toolkit.errors import UserError
from toolkit.ops.activations import no_bias, relu
from toolkit.ops.arithmetic import floating, sqrt, sum_to
from toolkit.ops.cpu.channels import AfterNorm, by_channel, measure_channels


def rms_norm(x: Operand, weight: Operand = None, eps: float = 1e-6) -> Operand:
    """Apply RMS normalisation over the last axis: weight·x/√(mean(x²) + eps).

    Args:
        x: The input, [..., C].
        weight: The scale of each channel, [C], or None.
        eps: Added to the mean square, inside the square root.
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
    """Apply layer normalisation over the last axis: weight·(x − mean)/√(variance + eps) + bias.

    Args:
        x: The input, [..., C].
        weight: The scale of each channel, [C], or None.
        bias: The shift of each channel, [C], or None.
        eps: Added to the variance, inside the square root.
    """
    _check(x, weight, bias, 1)
    return normalize(x, weight, bias, (x.ndim - 1,), eps, True)


def group_norm(
    x: Operand, num_groups: int, weight: Operand = None, bias: Operand = None, eps: float = 1e-5
) -> Operand:
    """Apply group normalisation, over each example's positions and each group of its channels.

    Args:
        x: The input, [N, ..., C].
        num_groups: The number of groups, which must divide C.
        weight: The scale of each channel, [C], or None.
        bias: The shift of each channel, [C], or None.
        eps: Added to the variance, inside the square root.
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
    """Apply batch normalisation, over all axes but the last. Running statistics are not updated.

    Args:
        x: The input, [N, ..., C].
        running_mean: The mean to normalise with, [C], or None to use the batch's own statistics.
        running_var: The variance to normalise with, [C], given together with `running_mean`.
        weight: The scale of each channel, [C], or None.
        bias: The shift of each channel, [C], or None.
        eps: Added to the variance, inside the square root.
    """
    _check(x, weight, bias, 2)
    if running_mean is None and running_var is None:
        return normalize(x, weight, bias, tuple(range(x.ndim - 1)), eps, True)
    if any(getattr(each, "shape", None) != x.shape[-1:] for each in (running_mean, running_var)):
        raise UserError(f"running_mean and running_var must both have shape {x.shape[-1:]}.")
    return rescale(x, weight, bias, running_mean, running_var, eps)


def batch_moments(x: Operand, weight: Operand, bias: Operand) -> "BatchMoments":
    """Check a batch norm's operands, and measure the batch's statistics."""
    _check(x, weight, bias, 2)
    return BatchMoments(channel_moments(value_of(x).real))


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


@fused(normalize, launches=True)
def _normalize_fused(
    x: Array, weight: Array, bias: Array, axes: tuple[int, ...], eps: float, centre: bool
) -> Differentiated | None:
    """Normalise over the last axis, or over all the others. Groups go to the plain code."""
    dtype, width = x.dtype, x.shape[-1]
    if weight is None or any(each is not None and each.dtype != dtype for each in (weight, bias)):
        return None
    if axes == tuple(range(x.ndim - 1)) and centre:
        mean, variance, _ = measure_channels(x)
        return by_channel(x, weight, bias, mean, variance, eps, of_batch=True)
    if axes != (x.ndim - 1,):
        return None
    rows, weight, parts = contiguous(x).reshape(-1, width), contiguous(weight), parts_for(x.size)
    shift = no_bias(width, dtype) if bias is None else contiguous(bias)
    y, moments = aligned_empty(rows.shape, rows.dtype), aligned_empty((len(rows), 2), dtype)
    kernels.sequences.normalize(parts, rows, weight, shift, dtype.type(eps), centre, y, moments)

    @selective
    def backward(dy: Array, wanted: Wanted = ALL_WANTED) -> tuple[Array, ...]:
        dx, dy = aligned_empty(rows.shape, dtype), contiguous(dy, dtype).reshape(rows.shape)
        # The spare rows keep threads off each other's cache lines.
        sums = aligned_empty((parts, 4, width if wanted[1] or wanted[2] else 0), dtype)
        kernels.sequences.normalize_gradient(parts, dy, rows, weight, moments, centre, dx, sums)
        return dx.reshape(x.shape), *(total(sums, 0)[:2] if sums.size else ())

    return y.reshape(x.shape), backward


@composite
def rescale(
    x: Operand, weight: Operand, bias: Operand, mean: Array, variance: Array, eps: float
) -> Operand:
    """Normalise each channel with a given mean and variance, then apply the weight and bias."""
    y = (x - mean) * ((1 if weight is None else weight) / sqrt(variance + eps))
    return y if bias is None else y + bias


@fused(rescale, launches=True)
def _rescale_fused(
    x: Array, weight: Array, bias: Array, mean: Array, variance: Array, eps: float
) -> Differentiated | None:
    if weight is None or any(
        each is not None and each.dtype != x.dtype for each in (weight, bias, mean, variance)
    ):
        return None
    return by_channel(x, weight, bias, mean, variance, eps, of_batch=False)


@has_cuda_kernel
def channel_moments(x: Array) -> Array:
    """Compute each channel's mean, variance and unbiased variance, as [3, C] in float64."""
    if is_fusable(x):
        return measure_channels(x)
    rows, count = x.reshape(-1, x.shape[-1]), x.size // x.shape[-1]
    mean, variance = rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)
    return namespace(x).stack([mean, variance, variance * (count / max(count - 1, 1))])


class BatchMoments(NamedTuple):
    """A batch's `channel_moments`, for kernels to reuse. The wrapper keeps them off the tape."""

    values: Array


@composite
def normalize_batch(
    x: Operand, weight: Operand, bias: Operand, eps: float, moments: BatchMoments
) -> Operand:
    """Compute `normalize` over all axes but the last."""
    return normalize(x, weight, bias, tuple(range(x.ndim - 1)), eps, True)


@fused(normalize_batch, launches=True)
def _normalize_batch_fused(
    x: Array, weight: Array, bias: Array, eps: float, moments: BatchMoments
) -> Differentiated | None:
    if weight.dtype != x.dtype or bias.dtype != x.dtype:
        return None
    return by_channel(x, weight, bias, moments.values[0], moments.values[1], eps, of_batch=True)


@composite
def normalize_and_relu(
    x: Operand, weight: Operand, bias: Operand, shortcut: Operand, eps: float, statistics: Any
) -> Operand:
    """Compute relu(batch norm + shortcut), where the shortcut may be None.

    `statistics` is the batch's `BatchMoments`, or the running mean and variance.
    """
    if isinstance(statistics, BatchMoments):
        y = normalize_batch(x, weight, bias, eps, statistics)
    else:
        y = batch_norm(x, statistics[0], statistics[1], weight, bias, eps=eps)
    return relu(y if shortcut is None else y + shortcut)


@fused(normalize_and_relu, launches=True)
def _normalize_and_relu_fused(
    x: Array, weight: Array, bias: Array, shortcut: Array, eps: float, statistics: Any
) -> Differentiated | None:
    of_batch = isinstance(statistics, BatchMoments)
    if any(each.dtype != x.dtype or each.shape != x.shape[-1:] for each in (weight, bias)):
        return None
    if shortcut is not None and (shortcut.dtype, shortcut.shape) != (x.dtype, x.shape):
        return None
    mean, variance = statistics.values[:2] if of_batch else statistics
    return by_channel(
        x, weight, bias, mean, variance, eps, of_batch=of_batch, then=AfterNorm(shortcut)
    )
