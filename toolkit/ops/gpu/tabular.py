"""The ops of the tabular models on the GPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.autodiff.tape import NO_OUTS, Outs, Wanted, placing
from toolkit.backend import Array, namespace
from toolkit.backend.cuda.launching import (
    THREADS,
    columns_of,
    empty,
    kernels_in,
    packed,
    result_like,
)
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.ops.gpu.dense import mask_arguments
from toolkit.ops.tabular import embed_data, member_activation, to_members


def _numbers(draw: Draw) -> list[tuple[Any, ...]]:
    edges = np.sort(draw(3, 6))
    edges[1, 3:] = edges[1, 3]
    return [(draw(70, 3), edges, draw(3, 5, 7), *draw(2, 3, 7))]


@cuda_kernel(embed_data, _numbers)
def _embed(x: Array, edges: Array, *parameters: Array) -> Differentiated:
    kernels, x, edges = kernels_in("tabular", x), packed(x), packed(edges)
    columns, bins, size = sizes = parameters[0].shape
    y = empty(x, *x.shape, size)
    kernels.over_elements("embed", y.size, x, edges, *map(packed, parameters), y.size, *sizes, y)

    @placing
    def backward(dy: Array, wanted: Wanted = (), outs: Outs = NO_OUTS) -> tuple[Any, ...]:
        gradients = list(map(result_like, parameters, outs[2:]))
        layout = columns_of(len(x), columns * (bins + 2) * size, threads=THREADS)
        kernels.over_columns("embed_back", layout, packed(dy, x), x, edges, *sizes, *gradients)
        return None, None, *gradients

    return y, backward


@cuda_kernel(to_members, lambda draw: [(draw(70, 5), draw(15))])
def _to_members(x: Array, flat: Array) -> Differentiated:
    x, flat, size = packed(x), packed(flat), x.shape[1]

    @placing
    def backward(dy: Array, wanted: Wanted = (), outs: Outs = NO_OUTS) -> tuple[Array, Array]:
        dx, dscale, columns = empty(x), result_like(flat, outs[1]), columns_of(len(x), flat.size)
        given = packed(dy, x), x, flat, size, dx, dscale, *columns.arguments(namespace(x))
        blocks = columns.blocks - (-x.size // columns.threads)
        kernels_in("tabular", x).launch("spread_back", blocks, columns.threads, *given)
        return dx, dscale

    return x[:, None] * flat.reshape(-1, size), backward


def _members(draw: Draw) -> Iterator[tuple[Any, ...]]:
    yield draw(70, 3, 5), *draw(3, 15), 0.3, 2**64 - 5, 2
    yield draw(4, 3, 5), *draw(2, 15), None, 0.0, 0, 0


@cuda_kernel(member_activation, _members)
def _member_activation(
    z: Array, scale: Array, bias: Array, after: Array, p: float, key: Any, first: int
) -> Differentiated:
    kernels, y, own = kernels_in("tabular", z), empty(z), (scale, bias, after)
    shared = *map(packed, (z, *own)), *mask_arguments(z.shape, p, key, first)
    kernels.over_elements("finish_members", z.size, *shared, z.size, scale.size, y)

    @placing
    def backward(dy: Array, wanted: Wanted = (), outs: Outs = NO_OUTS) -> tuple[Any, ...]:
        pairs = zip(own, outs[1:], strict=False)
        gradients = empty(z), *(None if x is None else result_like(x, out) for x, out in pairs)
        columns = columns_of(len(z), scale.size)
        kernels.over_columns("finish_members_back", columns, packed(dy, z), *shared, *gradients)
        return gradients

    return y, backward
