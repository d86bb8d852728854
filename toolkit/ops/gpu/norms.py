"""Norms on the GPU."""

from collections.abc import Iterator
from typing import Any

from toolkit.autodiff import Differentiated
from toolkit.autodiff.tape import ALL_WANTED, NO_OUTS, Outs, Wanted, placing
from toolkit.backend import Array, namespace
from toolkit.backend.cuda.launching import (
    columns_of,
    empty,
    groups_for,
    kernels_in,
    packed,
    result_like,
)
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.ops import norms
from toolkit.ops.arithmetic import sum_to


def _norms(draw: Draw) -> Iterator[tuple[Any, ...]]:
    yield draw(2, 1030), draw(1030), None, (1,), 1e-6, False
    yield draw(1, 16400), None, None, (1,), 1e-6, True
    yield draw(2, 41, 37), draw(37), draw(1, 37)[0], (2,), 1e-5, True
    yield draw(5, 3, 7), draw(7), draw(1, 7)[0], (0, 1), 1e-5, True
    yield draw(3, 5, 2, 3), draw(2, 3), None, (1, 3), 1e-5, True


@cuda_kernel(norms.normalize, _norms)
def _normalize(
    x: Array, weight: Array, bias: Array, axes: tuple[int, ...], eps: float, centre: bool
) -> Differentiated | None:
    """Choose the kernels that suit a norm's axes: those for rows, groups or channels."""
    if any(each is not None and each.dtype != x.dtype for each in (weight, bias)):
        return None
    if axes == (x.ndim - 1,):
        return _by_row(x, weight, bias, eps, centre)
    if axes == (1, 3) and x.ndim == 4:
        return _by_group(x, weight, bias, eps, centre)
    if axes == tuple(range(x.ndim - 1)) and centre:
        return _by_channel(x, weight, bias, eps, _channel_moments(x))
    return None


@cuda_kernel(norms.offset_rms_norm, lambda draw: [(draw(3, 5, 37), draw(37), 1e-6)])
def _offset_rms_norm(x: Array, weight: Array, eps: float) -> Differentiated | None:
    fits = weight.shape == x.shape[-1:] and weight.dtype == x.dtype
    return _by_row(x, weight, None, eps, False, 1.0) if fits else None


def _parameter_gradients(parameters: tuple[Array, ...], wanted: Wanted, outs: Outs) -> list[Array]:
    """Give the places for the gradients of a weight and a bias, or None for an unwanted one."""
    return [
        result_like(each, outs[place]) if each is not None and wanted[place] else None
        for place, each in enumerate(parameters, 1)
    ]


def _by_row(
    x: Array, weight: Array, bias: Array, eps: float, centre: bool, offset: float = 0.0
) -> Differentiated:
    """Normalise over the last axis, with one launch each way. Unwanted gradients are skipped."""
    kernels, (x, weight, bias) = kernels_in("norms", x), map(packed, (x, weight, bias))
    sizes = x.size // x.shape[-1], x.shape[-1]
    y, moments = empty(x), empty(x, sizes[0], 2)
    kernels.over_rows("normalize", *sizes, x, weight, bias, offset, float(eps), centre, y, moments)

    @placing
    def backward(dy: Array, wanted: Wanted = ALL_WANTED, outs: Outs = NO_OUTS) -> list[Array]:
        groups = groups_for(*sizes)
        columns = columns_of(*sizes, threads=groups.threads)
        own = _parameter_gradients((weight, bias), wanted, outs)
        summing = columns.blocks * any(each is not None for each in own)
        gradients = [empty(x) if wanted[0] else None, *own]
        given = packed(dy, x), x, weight, offset, moments, centre, *gradients
        layout = columns.arguments(namespace(x))
        for turn in groups.turns(loops=2):
            blocks = summing + groups.blocks * wanted[0]
            kernels.launch(
                "normalize_back", blocks, groups.threads, *given, summing, *turn, *layout
            )
            summing = 0
        return gradients

    return y, backward


def _by_group(x: Array, weight: Array, bias: Array, eps: float, centre: bool) -> Differentiated:
    """Normalise x [N, positions, groups, channels], with each group of an example as a row."""
    shape = x.swapaxes(1, 2).shape
    rows, for_rows = _by_row(x.swapaxes(1, 2).reshape(*shape[:2], -1), None, None, eps, centre)
    unit = rows.reshape(shape).swapaxes(1, 2)
    y = unit if weight is None else unit * weight

    def backward(dy: Array) -> tuple[Any, ...]:
        dunit = dy if weight is None else dy * weight
        dx = for_rows(dunit.swapaxes(1, 2))[0].reshape(shape).swapaxes(1, 2)
        return dx, lambda out: sum_to(dy * unit, weight), lambda out: sum_to(dy, bias)

    return y if bias is None else y + bias, backward


@cuda_kernel(norms.channel_moments, lambda draw: [(draw(9, 301, 37) + 3,)])
def _channel_moments(x: Array) -> Array:
    moments = namespace(x).empty((3, x.shape[-1]))
    columns = columns_of(x.size // x.shape[-1], x.shape[-1])
    kernels_in("norms", x).over_columns("measure_channels", columns, packed(x), moments)
    return moments


def _batches(draw: Draw) -> list[tuple[Any, ...]]:
    return [(draw(5, 3, 7), draw(7), draw(1, 7)[0], 1e-5, None)]


@cuda_kernel(norms.normalize_batch, _batches)
def _normalize_batch(
    x: Array, weight: Array, bias: Array, eps: float, moments: norms.BatchMoments | None
) -> Differentiated:
    return _by_channel(x, weight, bias, eps, moments.values if moments else _channel_moments(x))


def _by_channel(x: Array, weight: Array, bias: Array, eps: float, moments: Array) -> Differentiated:
    """Compute batch norm from the batch's own `channel_moments`."""
    kernels, (x, weight, bias) = kernels_in("norms", x), map(packed, (x, weight, bias))
    y, width, eps = empty(x), x.shape[-1], float(eps)
    given = x, weight, bias, moments, eps, x.size, width, y
    kernels.over_elements("normalize_channels", x.size, *given)

    @placing
    def backward(dy: Array, wanted: Wanted = ALL_WANTED, outs: Outs = NO_OUTS) -> tuple[Any, ...]:
        dy, terms, dx = packed(dy, x), empty(x, 3, width), empty(x) if wanted[0] else None
        own = _parameter_gradients((weight, bias), wanted, outs)
        columns = columns_of(x.size // width, width)
        kernels.over_columns("sum_channels", columns, dy, x, weight, moments, eps, terms, *own)
        if wanted[0]:
            given = dy, x, moments, terms, x.size, width, dx
            kernels.over_elements("normalize_channels_back", x.size, *given)
        return dx, *own

    return y, backward
