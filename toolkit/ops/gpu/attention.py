"""Attention, rope and softmax on the GPU."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from toolkit.autodiff import Differentiated
from toolkit.backend import Array
from toolkit.backend.cuda.launching import Kernels, empty, kernels_in, kernels_of, packed, source_in
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.backend.cuda.runtime import dropped_bits
from toolkit.backend.elementwise import total
from toolkit.ops.decoder import ROPE_BASE, attend, attend_within, rope, rope_table
from toolkit.ops.softmax import attention_weights, log_softmax

# The rows that a block owns and those that it looks at together, from the fastest to the smallest.
_TILES = (64, 32), (32, 32), (32, 16), (16, 16), (16, 8)
_SHARED_BYTES = 48 << 10


@cuda_kernel(rope, lambda draw: [(draw(2, 7, 5, 10), 3)])
def _rope(x: Array, start: int = 0, base: float = ROPE_BASE) -> Differentiated:
    """Compute `rope` with one kernel, which rotates back for the gradient."""
    table, heads = rope_table(x, start, base), x.shape[2]
    return _rotated(x, table, 1.0, heads), lambda dy: (_rotated(dy, table, -1.0, heads),)


def _rotated(x: Array, table: Array, sign: float, heads: int) -> Array:
    """Rotate the first `heads` of x, or with a `sign` of −1, rotate them back."""
    y, sizes = empty(table, *x.shape), (x.size // 2, *x.shape[1:3], heads, x.shape[3] // 2)
    given = packed(x, table), table, sign, *sizes, y
    kernels_in("sequences", table).over_elements("rotate", sizes[0], *given)
    return y


@functools.cache
def _tiled(size: int, dtype: Any, dropped: int) -> tuple[Kernels, int] | None:
    """Give attention.cu for heads of a size, and the rows that a block owns.

    It is None for heads so large that no tile fits in shared memory.
    """
    size = -(-size // 8) * 8
    for own, other in _TILES:
        if dtype.itemsize * (2 * (own + other) * (size + 4) + own * (other + 4)) <= _SHARED_BYTES:
            sizes = {"SIZE": size, "BLOCK_M": own, "BLOCK_N": other, "MOST_THREADS": 2 * own}
            return kernels_of(source_in("attention.cu"), dtype, DROPPED=dropped, **sizes), own
    return None


def _attended(
    heads: tuple[Array, ...], causal: bool, scale: float
) -> tuple[Array, Callable[[Array], list[Array]]] | None:
    """Attend with a query, a key and a value, each of which is some heads of a contiguous array.

    The closure gives the three gradients, each for every query head.
    """
    query, key, value = heads
    (examples, length, count, size), keys, value_size = query.shape, key.shape[1], value.shape[3]
    if not (found := _tiled(max(size, value_size), query.dtype, dropped_bits(query, True))):
        return None
    kernels, own = found
    sizes = examples, length, keys, count, count // key.shape[2], size, value_size
    y = empty(query, examples, length, count, value_size)
    logsumexp = empty(query, *query.shape[:3])

    def launch(name: str, tiles: int, *arrays: Array) -> None:
        starts = (each for x in heads for each in (x[0, 0], _step_of(x)))
        given = *starts, *sizes, causal, float(scale), *arrays
        kernels.launch(name, tiles * examples * count, 2 * own, *given)

    def backward(dy: Array) -> list[Array]:
        dy, deltas = packed(dy, y), empty(logsumexp)
        given = deltas.size, value_size, dy, y, deltas
        kernels_in("softmax", y).over_rows("attention_delta", *given)
        gradients = [empty(y, *x.shape[:2], count, x.shape[3]) for x in heads]
        launch("attend_back", -(-keys // own) - (-length // own), dy, logsumexp, deltas, *gradients)
        return gradients

    launch("attend", -(-length // own), y, logsumexp)
    return y, backward


def _step_of(x: Array) -> int:
    """Give the elements from one position of [N, T, heads, size] to the next."""
    # An axis of one position may have any stride. The next example is then one position on.
    return int(x.strides[1 if x.shape[1] > 1 else 0] // x.itemsize)


def _heads(draw: Draw, size: int = 6) -> Iterator[tuple[Any, ...]]:
    query, key = draw(1, 67, 2, size), draw(1, 70, 1, size)
    yield query, key, key[:, ::-1].copy(), True, size**-0.5
    yield draw(2, 3, 2, size), draw(2, 5, 2, size), draw(2, 5, 2, 1), False, -(size**-0.5)


def _size_of(query: Array, key: Array, value: Array, *rest: Any) -> tuple[int]:
    return (max(query.shape[3], value.shape[3]),)


@cuda_kernel(attend, _heads, _size_of, has_tensor_cores=True)
def _attend(
    query: Array, key: Array, value: Array, causal: bool, scale: float
) -> Differentiated | None:
    """Compute attention without storing its scores: the backward pass makes them again."""
    if not query.dtype == key.dtype == value.dtype:
        return None
    if not (found := _attended((packed(query), packed(key), packed(value)), causal, scale)):
        return None
    y, for_heads = found

    def backward(dy: Array) -> list[Array]:
        dquery, *shared = for_heads(dy)
        if query.shape[2] > key.shape[2]:
            shared = [total(x.reshape(*key.shape[:3], -1, x.shape[3]), 3) for x in shared]
        return [dquery, *shared]

    return y, backward


def _packed_heads(draw: Draw, size: int = 6) -> Iterator[tuple[Any, ...]]:
    yield draw(1, 67, 4, size), 2, size % 2 == 0, True
    yield draw(2, 3, 6, size), 2, False, False


@cuda_kernel(attend_within, _packed_heads, lambda x, *rest: (x.shape[3],), has_tensor_cores=True)
def _attend_within(x: Array, heads: int, rotary: bool, causal: bool) -> Differentiated | None:
    """Compute self-attention on views of the packed heads, with no copy of each part."""
    end, size = (x.shape[2] + heads) // 2, x.shape[3]
    table = rope_table(x, 0, ROPE_BASE) if rotary else None
    whole = packed(x) if table is None else _rotated(x, table, 1.0, end)
    parts = whole[:, :, :heads], whole[:, :, heads:end], whole[:, :, end:]
    if not (found := _attended(parts, causal, size**-0.5)):
        return None
    y, for_heads = found

    def backward(dy: Array) -> tuple[Array]:
        dx = empty(whole)
        given = *for_heads(dy), table, dx.size, dx.shape[1], heads, end - heads, size, dx
        kernels_in("sequences", dx).over_elements("pack_gradients", dx.size, *given)
        return (dx,)

    return y, backward


def _scores(draw: Draw) -> list[tuple[Any, ...]]:
    return [(draw(2, 6, 5), 0.7, 2, True), (draw(2, 1030), 1.0, 1, False)]


@cuda_kernel(attention_weights, _scores)
def _attention_weights(scores: Array, scale: float, repeats: int, causal: bool) -> Differentiated:
    """Compute `attention_weights` with a thread group for each row of scores."""
    kernels, (height, keys), y = kernels_in("softmax", scores), scores.shape[-2:], empty(scores)
    scale, sizes = float(scale), (y.size // keys, keys)
    kernels.over_rows("weigh", *sizes, packed(scores), scale, height, repeats, causal, y)

    def backward(dy: Array) -> tuple[Array]:
        dx = empty(y)
        kernels.over_rows("weigh_back", *sizes, packed(dy, y), y, scale, dx)
        return (dx,)

    return y, backward


@cuda_kernel(log_softmax, lambda draw: [(draw(3, 5, 37),)])
def _log_softmax(x: Array, axis: int = -1) -> Differentiated | None:
    if not x.ndim or axis not in (-1, x.ndim - 1):
        return None
    kernels, y, sizes = kernels_in("softmax", x), empty(x), (x.size // x.shape[-1], x.shape[-1])
    kernels.over_rows("log_softmax", *sizes, packed(x), y)

    def backward(dy: Array) -> tuple[Array]:
        dx = empty(y)
        kernels.over_rows("log_softmax_back", *sizes, packed(dy, y), y, dx)
        return (dx,)

    return y, backward
