"""The ops of the table models. Each is written in other ops, and has fused kernels as a whole."""

from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, Tensor, fused, value_of
from toolkit.autodiff.op import composite
from toolkit.backend import Array, namespace
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.elementwise import contiguous, plus, times, total, zeros
from toolkit.ops.activations import relu
from toolkit.ops.arithmetic import clip
from toolkit.ops.dropout import drawn_mask, dropout
from toolkit.ops.linear import matmul
from toolkit.ops.shapes import expand_dims, index, reshape, rows_of, swapaxes


def piecewise_linear(
    x: Operand, edges: Array, rises: Operand, slope: Operand, bias: Operand
) -> Operand:
    """Embed each number as a piecewise-linear function of it, and return [N, F, D].

    That is bias + x·slope + Σ_b rises[b]·(the share of bin b that lies below x). A number beyond
    the edges counts as the nearest edge.

    Args:
        x: [N, F].
        edges: [F, B + 1], in rising order. A column with fewer bins repeats its last edge.
        rises: [F, B, D].
        slope: [F, D].
        bias: [F, D].
    """
    embed = by_bins if isinstance(x, Tensor) else embed_data
    return embed(x, edges, rises, slope, bias)


def by_bins(x: Operand, edges: Array, rises: Operand, slope: Operand, bias: Operand) -> Operand:
    """Compute `piecewise_linear` from other ops, which also gives x a gradient."""
    held, widths = expand_dims(clip(x, edges[:, 0], edges[:, -1]), 2), edges[:, 1:] - edges[:, :-1]
    shares = clip((held - edges[:, :-1]) / namespace(edges).where(widths > 0, widths, 1), 0, 1)
    return swapaxes(matmul(swapaxes(shares, 0, 1), rises), 0, 1) + held * slope + bias


# The kernels make no gradient for x, so they are for plain data alone.
embed_data = composite(by_bins, constants=(0, 1))


@fused(embed_data, launches=True)
def _by_bins_fused(x: Array, edges: Array, *parameters: Array) -> Differentiated | None:
    if any(each.dtype != x.dtype for each in (edges, *parameters)):
        return None
    x, edges, *own = map(contiguous, (x, edges, *parameters))
    y, parts = aligned_empty((*x.shape, own[0].shape[2]), x.dtype), parts_for(8 * x.size)
    scratch = aligned_empty((parts, *own[0].shape[1:]), x.dtype)
    kernels.tabular.embed(parts, x, edges, tuple(own), y, scratch)

    def backward(dy: Array) -> tuple[Any, ...]:
        gradients = tuple(zeros(each.shape, each.dtype) for each in own)
        kernels.tabular.embed_backward(parts, x, edges, contiguous(dy, x.dtype), gradients, scratch)
        return None, None, *gradients

    return y, backward


@composite
def embed_codes(table: Operand, codes: Operand, bounds: Array) -> Operand:
    """Look up the categories' codes [N, F] in one table, and return [N, F, D].

    `bounds` is [2, F]: each category's row for its code 0, and its last row. The row before its
    first is for the code −1.
    """
    first, last = bounds
    return index(table, value_of(clip(codes + first, first - 1, last)).real.astype(np.int64))


@fused(embed_codes, launches=True)
def _embed_codes_fused(table: Array, codes: Array, bounds: Array) -> Differentiated | None:
    if not table.dtype == codes.dtype == bounds.dtype:
        return None
    rows = aligned_empty(codes.shape, np.int64)
    kernels.tabular.find_rows(1, contiguous(codes), contiguous(bounds), rows)
    return rows_of(table, rows)


@composite
def to_members(x: Operand, scale: Operand) -> Operand:
    """Give each member of an ensemble its own scaling of x [N, W], as [N, K, W].

    `scale` is flat, [K·W].
    """
    return expand_dims(x, 1) * reshape(scale, (-1, x.shape[1]))


@fused(to_members, launches=True)
def _to_members_fused(x: Array, flat: Array) -> Differentiated | None:
    if flat.dtype != x.dtype:
        return None
    x, scale = contiguous(x), contiguous(flat).reshape(-1, x.shape[1])
    y = aligned_empty((len(x), *scale.shape), x.dtype)
    kernels.tabular.spread(parts := parts_for(y.size), x, scale, y)

    def backward(dy: Array) -> tuple[Array, Array]:
        dx, sums = zeros(x.shape, x.dtype), zeros((parts, *scale.shape), x.dtype)
        kernels.tabular.spread_backward(parts, x, scale, contiguous(dy, x.dtype), dx, sums)
        return dx, total(sums, 0).ravel()

    return y, backward


@composite
def member_activation(
    z: Operand, scale: Operand, bias: Operand, after: Operand, p: float, key: int, first: int
) -> Operand:
    """Compute dropout(relu(z·scale + bias))·after, between two layers of an ensemble.

    Args:
        z: [N, K, W].
        scale: Each member's output scale, flat, [K·W].
        bias: Each member's bias, [K·W].
        after: Each member's input scale of the next layer, [K·W], or None.
        p: The probability of dropout. `key` and `first` are those of `ops.dropout`.
    """
    y = relu(z * reshape(scale, z.shape[1:]) + reshape(bias, z.shape[1:]))
    y = dropout(y, p, key, first) if p else y
    return y if after is None else y * reshape(after, z.shape[1:])


@fused(member_activation, launches=True)
def _member_activation_fused(
    z: Array, scale: Array, bias: Array, after: Array, p: float, key: int, first: int
) -> Differentiated | None:
    dtype, width, parts = z.dtype, len(scale), parts_for(z.size)
    own = tuple(map(contiguous, (scale, bias, np.ones_like(scale) if after is None else after)))
    if any(each.dtype != dtype for each in own):
        return None
    rows = contiguous(z).reshape(len(z), width)
    kept = drawn_mask(z.size, p, key, first * width) if p else np.ones(width, np.uint8)
    shared = rows, own, kept.reshape(-1, width), dtype.type(1 / (1 - p))
    kernels.tabular.finish(parts, *shared, y := aligned_empty(rows.shape, dtype))

    def backward(dy: Array) -> tuple[Any, ...]:
        dy, dz = contiguous(dy, dtype).reshape(rows.shape), aligned_empty(rows.shape, dtype)
        kernels.tabular.finish_backward(
            parts, *shared, dy, dz, sums := zeros((parts, 2, width), dtype)
        )
        with_z, plain = total(sums, 0)
        return (
            dz.reshape(z.shape),
            lambda out: times(with_z, own[2], out),
            lambda out: times(plain, own[2], out),
            lambda out: plus(times(with_z, own[0]), times(plain, own[1]), out),
        )

    return y.reshape(z.shape), backward
