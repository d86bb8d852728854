"""Attention, a block of queries at a time. Its weights stay in the cache, and are never stored.

Scores are laid out [keys, queries], so that the softmax runs down vectors and not across them.
Under a causal mask, the keys that no query of a block sees are skipped.
Each of `query`, `key` and their like is (address, strides of example, position and head) in bytes,
and `plan` is (examples, queries, keys, heads, key heads, size, size of a value, causal, backward).
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import address, clear, portion
from toolkit.backend.cpu.intrinsics.lanes import filled, if_above, load, load_some, store, width
from toolkit.backend.cpu.intrinsics.scalar import exp, inlined, subroutine
from toolkit.backend.cpu.kernels.product import multiply
from toolkit.backend.products import ADD, QUERIES_AT_ONCE

BLOCK = QUERIES_AT_ONCE


@inlined()
def _rows(operand: Any, n: int, start: int, head: int, itemsize: int) -> tuple[int, int, int]:
    """Give one head of one example, from position `start` on, as a `product.matrix`."""
    return (
        operand[0] + n * operand[1] + start * operand[2] + head * operand[3],
        operand[2],
        itemsize,
    )


@inlined()
def _flipped(matrix: Any) -> Any:
    """Transpose a `product.matrix`."""
    return matrix[0], matrix[2], matrix[1]


@inlined()
def _block(plan: Any, start: int, scratch: Array) -> tuple[int, int, int, int]:
    """Measure the block of queries that begins at `start`.

    Gives the number of its queries, the number of keys that they see, the last key that its first
    query sees, and the length of a row of scores.
    """
    count = min(BLOCK, plan[1] - start)
    reach = start + plan[2] - plan[1] if plan[7] else plan[2]
    return count, min(plan[2], reach + count), reach, -(-count // width(scratch)) * width(scratch)


@subroutine
def _softmax(scores: Array, keys: int, reach: int, row: int, scale: Any) -> None:
    """Turn a block of scores into attention weights, in place."""
    lowest, factor = filled(scores, -np.inf), filled(scores, scale)
    for j in range(0, row, width(scores)):
        peak = lowest
        for k in range(keys):
            seen = load_some(scores, k * row + j, k - reach - j, BLOCK, lowest)
            store(scores, k * row + j, seen)
            peak = if_above(seen, peak, seen, peak)
        for k in range(keys):
            store(scores, k * row + j, (load(scores, k * row + j) - peak) * factor)
    for k in range(np.uint64(keys * row)):
        scores[k] = exp(scores[k])
    for j in range(0, row, width(scores)):
        total = filled(scores, 0)
        for k in range(keys):
            total = total + load(scores, k * row + j)
        inverse = filled(scores, 1) / total
        for k in range(keys):
            store(scores, k * row + j, load(scores, k * row + j) * inverse)


@subroutine
def _softmax_gradient(weights: Array, dweights: Array, keys: int, row: int, scale: Any) -> None:
    """Turn the gradient of a block's weights into that of its scores, in place."""
    factor = filled(weights, scale)
    for j in range(0, row, width(weights)):
        expected = filled(weights, 0)
        for k in range(j, keys * row, row):
            expected = expected + load(weights, k) * load(dweights, k)
        for k in range(j, keys * row, row):
            store(dweights, k, factor * load(weights, k) * (load(dweights, k) - expected))


def attend(
    entry: Any, plan: Any, scale: Any, operands: Any, scratch: Array, part: int, parts: int
) -> None:
    """Do one thread's share of the forward or of the backward pass.

    In the backward pass `result` holds the output gradient. The forward pass does not touch the
    last three operands, which are the gradients. `scratch` is [threads, 2, keys·BLOCK].
    """
    examples, length, _, heads, groups, size, value_size, _, backward = plan
    query, key, value, result, dquery, dkey, dvalue = operands
    weights, dweights, item = scratch[part, 0], scratch[part, 1], scratch.itemsize
    clear(scratch[part])
    first, last = portion(examples * groups, part, parts)
    for task in range(first, last):
        n, group = task // groups, task % groups
        k, v, added = _rows(key, n, 0, group, item), _rows(value, n, 0, group, item), 0
        for head in range(group * heads // groups, (group + 1) * heads // groups):
            # The last block sees every key, so it goes first and starts their gradients.
            for start in range((length - 1) // BLOCK * BLOCK, -1, -BLOCK):
                count, keys, reach, row = _block(plan, start, scratch)
                q, y = _rows(query, n, start, head, item), _rows(result, n, start, head, item)
                p = (address(weights), row * item, item)
                multiply(entry, k, _flipped(q), p, (keys, count, size), 0)
                _softmax(weights, keys, reach, row, scale)
                if not backward:
                    multiply(entry, _flipped(p), v, y, (count, value_size, keys), 0)
                    continue
                ds = (address(dweights), row * item, item)
                multiply(entry, v, _flipped(y), ds, (keys, count, value_size), 0)
                _softmax_gradient(weights, dweights, keys, row, scale)
                multiply(
                    entry, p, y, _rows(dvalue, n, 0, group, item), (keys, value_size, count), added
                )
                multiply(entry, ds, q, _rows(dkey, n, 0, group, item), (keys, size, count), added)
                multiply(
                    entry,
                    _flipped(ds),
                    k,
                    _rows(dquery, n, start, head, item),
                    (count, size, keys),
                    0,
                )
                added = ADD
