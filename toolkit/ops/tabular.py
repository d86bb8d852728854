"""The ops of the table models. Each is written in other ops, and has fused kernels as a whole."""

from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, Tensor, fused
from toolkit.autodiff.op import composite
from toolkit.backend import Array, namespace
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu import kernels
from toolkit.backend.device import current_mailbox
from toolkit.ops.activations import relu
from toolkit.ops.arithmetic import clip
from toolkit.ops.dropout import dropout, threshold_of
from toolkit.ops.linear import matmul
from toolkit.ops.shapes import expand_dims, reshape, swapaxes


def piecewise_linear(
    x: Operand, edges: Array, rises: Operand, slope: Operand, bias: Operand
) -> Operand:
    """Embed each number as a piecewise-linear function of it, and give [N, F, D].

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
    held, widths = expand_dims(clip(x, edges[:, 0], edges[:, -1]), 2), edges[:, 1:] - edges[:, :-1]
    shares = clip((held - edges[:, :-1]) / namespace(edges).where(widths > 0, widths, 1), 0, 1)
    return swapaxes(matmul(swapaxes(shares, 0, 1), rises), 0, 1) + held * slope + bias


# The kernels make no gradient for x, so they are for plain data alone.
embed_data = composite(by_bins, constants=(0, 1))


@fused(embed_data)
def _by_bins_fused(x: Array, edges: Array, *parameters: Array) -> Differentiated | None:
    if any(each.dtype != x.dtype for each in (edges, *parameters)):
        return None
    x, y = np.ascontiguousarray(x), aligned_empty((*x.shape, parameters[0].shape[2]), x.dtype)
    kernels.tabular.embed(x, edges, *parameters, y)

    def backward(dy: Array) -> tuple[Any, ...]:
        gradients = [np.zeros_like(each) for each in parameters]
        kernels.tabular.embed_backward(x, edges, np.ascontiguousarray(dy, x.dtype), *gradients)
        return None, None, *gradients

    return y, backward


@composite
def to_members(x: Operand, scale: Operand) -> Operand:
    """Give each member of an ensemble its own scaling of x [N, W], as [N, K, W].

    `scale` is flat, [K·W].
    """
    return expand_dims(x, 1) * reshape(scale, (-1, x.shape[1]))


@fused(to_members)
def _to_members_fused(x: Array, flat: Array) -> Differentiated | None:
    if flat.dtype != x.dtype:
        return None
    mailbox, x, scale = current_mailbox(), np.ascontiguousarray(x), flat.reshape(-1, x.shape[1])
    y = aligned_empty((len(x), *scale.shape), x.dtype)
    kernels.tabular.spread(mailbox, x, scale, y)

    def backward(dy: Array) -> tuple[Array, Array]:
        dy, dx = np.ascontiguousarray(dy, x.dtype), np.zeros_like(x)
        sums = np.zeros((kernels.tabular.parts_for(mailbox, dy.size), *scale.shape), x.dtype)
        kernels.tabular.spread_backward(mailbox, x, scale, dy, dx, sums)
        return dx, sums.sum(axis=0).ravel()

    return y, backward


@composite
def member_activation(
    z: Operand, scale: Operand, bias: Operand, after: Operand, p: float, key: int, first: int
) -> Operand:
    """Compute dropout(relu(z·scale + bias))·after: all between two products of an ensemble.

    Args:
        z: [N, K, W].
        scale: Each member's own, flat, [K·W].
        bias: Likewise.
        after: Likewise, or None.
        p: The probability of dropout. `key` and `first` are those of `ops.dropout`.
    """
    y = relu(z * reshape(scale, z.shape[1:]) + reshape(bias, z.shape[1:]))
    y = dropout(y, p, key, first) if p else y
    return y if after is None else y * reshape(after, z.shape[1:])


@fused(member_activation)
def _member_activation_fused(
    z: Array, scale: Array, bias: Array, after: Array, p: float, key: int, first: int
) -> Differentiated | None:
    own = np.stack([scale, bias, np.ones_like(scale) if after is None else after])
    if own.dtype != z.dtype:
        return None
    mailbox, rows = current_mailbox(), np.ascontiguousarray(z).reshape(len(z), -1)
    mask = np.array([key, first * len(scale), threshold_of(p)], np.uint64)
    shared, y = (rows, own, mask, z.dtype.type(1 / (1 - p))), aligned_empty(rows.shape, z.dtype)
    kernels.tabular.finish(mailbox, *shared, y)

    def backward(dy: Array) -> tuple[Any, ...]:
        dy, dz = np.ascontiguousarray(dy, z.dtype), aligned_empty(rows.shape, z.dtype)
        sums = np.zeros((kernels.tabular.parts_for(mailbox, dy.size), 2, len(scale)), z.dtype)
        kernels.tabular.finish_backward(mailbox, *shared, dy.reshape(rows.shape), dz, sums)
        with_z, plain = sums.sum(axis=0)
        dafter = with_z * own[0] + plain * own[1]
        return dz.reshape(z.shape), with_z * own[2], plain * own[2], dafter

    return y.reshape(z.shape), backward
