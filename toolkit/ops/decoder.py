"""The ops of a transformer: embedding, rotary positions, attention and the gated GELU."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, composite, fused, op, value_of
from toolkit.backend import Array, namespace
from toolkit.backend.arrays import aligned_empty, on_device_of
from toolkit.backend.cpu.activations import activation_jobs
from toolkit.backend.cpu.jobs import Address, kernels
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.graph import being_captured
from toolkit.backend.cuda.ranges import IndexRange
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous
from toolkit.backend.products import QUERIES_AT_ONCE, owns_products, product_entries
from toolkit.errors import UserError
from toolkit.ops.activations import ACTIVATIONS
from toolkit.ops.arithmetic import floating
from toolkit.ops.linear import matmul
from toolkit.ops.shapes import index, split
from toolkit.ops.softmax import attention_weights

ROPE_BASE = 10_000.0


def embedding(tokens: Array, weight: Operand) -> Operand:
    """Look up each token's row in an embedding table, and return [..., width].

    Args:
        tokens: Integer indices of any shape, from 0 to vocabulary − 1.
        weight: The table, [vocabulary, width].
    """
    tokens = on_device_of(value_of(weight), tokens)
    if tokens.dtype.kind not in "iu" or weight.ndim != 2:
        raise UserError(
            "expected whole numbers as tokens and a weight of shape [tokens, width], "
            f"got {tokens.dtype} and shape {weight.shape}."
        )
    message = f"the token {{}} is out of range for {len(weight)} tokens."
    IndexRange(0, len(weight), UserError, message).check(tokens)
    return index(weight, tokens)


@functools.lru_cache(maxsize=64)
def _rope_table(
    start: int, length: int, size: int, base: float, dtype: Any, xp: Any, gpu: int
) -> Array:
    angles = np.arange(start, start + length)[:, None] / base ** (2 * np.arange(size // 2) / size)
    return xp.asarray(np.array([np.cos(angles), np.sin(angles)], dtype))


def rope_table(x: Array, start: int, base: float) -> Array:
    """Give the cosines and sines by which rope rotates x, as [2, T, d/2]."""
    if x.ndim != 4 or x.shape[3] % 2:
        raise UserError(f"rope needs shape [N, T, heads, d] with an even d, got {x.shape}.")
    gpu = getattr(x.device, "id", None)
    table = _rope_table(start, x.shape[1], x.shape[3], base, x.real.dtype, namespace(x), gpu)
    if graph := being_captured():
        graph.hold(table)
    return table


@op
@has_cuda_kernel
def rope(x: Operand, start: int = 0, base: float = ROPE_BASE) -> Differentiated:
    """Apply rotary position embeddings (RoPE), and return the same shape.

    At position t, each pair `(x[j], x[j + d/2])` is rotated by the angle `(start + t) /
    base**(2j/d)`.

    Args:
        x: Queries or keys, [N, T, heads, d], with an even d.
        start: The position of the first of the T steps.
        base: The base of the wavelengths.
    """
    xp, x = namespace(x), floating(x)
    cos, sin = (each[:, None] for each in rope_table(x, start, base))

    def rotate(z: Array, sin: Array) -> Array:
        low, high = xp.split(z, 2, axis=-1)
        return xp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)

    return rotate(x, sin), lambda dy: (rotate(dy, -sin),)


@fused(rope, launches=True)
def _rope_fused(x: Array, start: int = 0, base: float = ROPE_BASE) -> Differentiated | None:
    table = rope_table(x, start, base)
    if not processor().vector_bytes:
        return None
    return _rotated(x, table, 1, x.shape[2]), lambda dy: (_rotated(dy, table, -1, x.shape[2]),)


def _rotated(x: Array, table: Array, sign: int, heads: int, out: Array | None = None) -> Array:
    """Rotate the first `heads` of x with the CPU's kernel, or with a `sign` of −1, rotate back."""
    x = contiguous(x, table.dtype)
    out = aligned_empty(x.shape, x.dtype) if out is None else out
    kernels.sequences.rotate(parts_for(x.size), x, table, x.dtype.type(sign), heads, out)
    return out


def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Operand:
    """Compute scaled dot-product attention, softmax(scale·q·kᵀ)·v, and return [N, T, H, dv].

    Each of the G key heads serves H/G consecutive query heads. G = 1 is multi-query attention, and
    G = H is multi-head attention.

    Args:
        query: The queries, [N, T, H, d].
        key: The keys, [N, S, G, d], where G divides H.
        value: The values, [N, S, G, dv].
        causal: Whether a query attends only to the keys up to its own position. The queries are
            then the last T of the S positions.
        scale: The factor of the scores, by default 1/√d.
    """
    _check_heads(query, key, value, causal)
    scale = query.shape[3] ** -0.5 if scale is None else float(scale)
    return attend(query, key, value, causal, scale)


@composite
def attend(query: Operand, key: Operand, value: Operand, causal: bool, scale: float) -> Operand:
    """Compute `attention` on arguments that have been checked."""
    (batch, length, heads, size), groups = query.shape, key.shape[2]
    repeats = heads // groups
    # The queries that share a key head become rows of one matrix.
    rows = query.reshape(batch, length, groups, -1).swapaxes(1, 2).reshape(batch, groups, -1, size)
    scores = matmul(rows, key.transpose(0, 2, 3, 1))
    # The softmax subtracts the largest score, which must stay the largest once it is scaled.
    weights = attention_weights(-scores if scale < 0 else scores, abs(scale), repeats, causal)
    mixed = matmul(weights, value.swapaxes(1, 2))
    return mixed.reshape(batch, groups, length, -1).swapaxes(1, 2).reshape(batch, length, heads, -1)


@fused(attend, launches=True)
def _attend_fused(
    query: Array, key: Array, value: Array, causal: bool, scale: float
) -> Differentiated | None:
    """Compute attention without storing its weights: the backward pass makes them again."""
    inputs = [contiguous(each) for each in (query, key, value)]
    if (
        not owns_products(query.dtype)
        or scale <= 0
        or any(x.dtype != query.dtype or not x.size for x in inputs)
    ):
        return None

    def backward(dy: Array) -> list[Array]:
        gradients = [aligned_empty(each.shape, each.dtype) for each in inputs]
        _attend_into(inputs, contiguous(dy, query.dtype), gradients, causal, scale)
        return gradients

    y = aligned_empty((*query.shape[:3], value.shape[3]), query.dtype)
    return _attend_into(inputs, y, [], causal, scale), backward


def _attend_into(
    inputs: Sequence[Array], result: Array, gradients: Sequence[Array], causal: bool, scale: float
) -> Array:
    """Run the attention kernel, forward or backward.

    Without `gradients` it fills in `result`. With them, `result` holds the output gradient, and it
    fills them in.
    """
    (query, key, value), dtype = inputs, result.dtype
    plan = (
        *query.shape[:2],
        key.shape[1],
        query.shape[2],
        *key.shape[2:],
        value.shape[3],
        int(causal),
        len(gradients),
    )
    operands = tuple(
        (Address(x), *x.strides[:3]) for x in (*inputs, result, *(gradients or inputs))
    )
    parts = parts_for(result.size * key.shape[1] // 8)
    scratch = aligned_empty((parts, 2, key.shape[1] * QUERIES_AT_ONCE), dtype)
    kernels.attention.attend(
        parts, product_entries(dtype), plan, dtype.type(scale), operands, scratch
    )
    return result


@composite
def attend_within(packed: Operand, heads: int, rotary: bool, causal: bool) -> Operand:
    """Compute self-attention on [N, T, heads + 2·G, d]: the queries, the keys, then the values.

    With `rotary`, rope is first applied to the queries and the keys.
    """
    query, key, value = unpacked_heads(packed, heads, 0 if rotary else None)
    return attention(query, key, value, causal=causal)


def unpacked_heads(packed: Operand, heads: int, start: int | None) -> list[Operand]:
    """Split packed heads into queries, keys and values.

    Queries and keys are rotated by rope from the position `start`, if there is one.
    """
    rotated, value = split(packed, [(packed.shape[2] + heads) // 2], 2)
    return [*split(rotated if start is None else rope(rotated, start), [heads], 2), value]


@fused(attend_within, launches=True)
def _attend_within_fused(
    packed: Array, heads: int, rotary: bool, causal: bool
) -> Differentiated | None:
    """Compute self-attention on views of the packed heads, with no copy of each part."""
    if not owns_products(packed.dtype):
        return None
    end, scale, dtype = (packed.shape[2] + heads) // 2, packed.shape[3] ** -0.5, packed.dtype
    table = rope_table(packed, 0, ROPE_BASE) if rotary else None
    whole = contiguous(packed) if table is None else _rotated(packed, table, 1, end)

    def parts_of(x: Array) -> list[Array]:
        return [x[:, :, :heads], x[:, :, heads:end], x[:, :, end:]]

    def backward(dy: Array) -> tuple[Array]:
        dx = aligned_empty(whole.shape, whole.dtype)
        _attend_into(parts_of(whole), contiguous(dy, dtype), parts_of(dx), causal, scale)
        return (dx if table is None else _rotated(dx, table, -1, end, dx),)

    y = aligned_empty((*whole.shape[:2], heads, whole.shape[3]), dtype)
    return _attend_into(parts_of(whole), y, [], causal, scale), backward


def _check_heads(query: Operand, key: Operand, value: Operand, causal: bool) -> None:
    q, k, v = query.shape, key.shape, value.shape
    fits = len(q) == len(k) == len(v) == 4 and k[:3] == v[:3] and (q[0], q[3]) == (k[0], k[3])
    if not fits or q[2] % k[2] or (causal and q[1] > k[1]):
        raise UserError(
            f"attention cannot take shapes {q}, {k} and {v}. It needs a query [N, T, H, d], and a "
            "key and a value [N, S, G, d], where G divides H and, if causal, T is at most S."
        )


def half_of(u: Array) -> int:
    """Give half the size of the last axis, which must be even."""
    if u.ndim == 0 or u.shape[-1] % 2:
        raise UserError(f"the gated GELU needs a last axis of even size, got shape {u.shape}.")
    return int(u.shape[-1] // 2)


@op
@has_cuda_kernel
def gated_gelu(u: Operand) -> Differentiated:
    """Compute GEGLU, `gelu(u[..., :F]) * u[..., F:]`, and return [..., F]. Shazeer 2020.

    Args:
        u: The input, [..., 2F]: the gates, then the values.
    """
    gelu, half = ACTIVATIONS["gelu"], half_of(u)
    gate, linear = u[..., :half], u[..., half:]
    opened = gelu.value(gate)

    def backward(dy: Array) -> tuple[Array]:
        halves = [gelu.gradient(dy * linear, gate, opened), dy * opened]
        return (namespace(u).concatenate(halves, axis=-1),)

    return opened * linear, backward


@fused(gated_gelu, launches=True)
def _gated_gelu_fused(u: Array) -> Differentiated:
    """Compute `gated_gelu` with one kernel each way, which keeps only u between them."""
    half = half_of(u)
    jobs = activation_jobs(*ACTIVATIONS["gelu"], u.dtype)
    rows = contiguous(u).reshape(-1, 2, half)
    y = aligned_empty((len(rows), half), u.dtype)
    jobs.gated_forward(parts_for(u.size), rows, y)

    def backward(dy: Array) -> tuple[Array]:
        du = aligned_empty(rows.shape, rows.dtype)
        jobs.gated_backward(parts_for(u.size), contiguous(dy, u.dtype).reshape(y.shape), rows, du)
        return (du.reshape(u.shape),)

    return y.reshape(*u.shape[:-1], half), backward
