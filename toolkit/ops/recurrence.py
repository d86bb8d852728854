"""The recurrences of GRU and LSTM over a whole sequence, with PyTorch's order of gates.

`inputs` [N, T, gates·H] is the input projection: the input's part of each gate, which one product
gives for all steps. `weight` is [gates·H, H], and the first states are [N, H].
"""

from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated, Operand, fused, op
from toolkit.backend import Array, namespace
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.elementwise import contiguous, copy_into, zeros
from toolkit.backend.products import owns_products, packed, product, product_entries
from toolkit.backend.threads import current_mailbox
from toolkit.ops.activations import logistic


def _for_weight(dgates: Array, first: Array, states: Array) -> Any:
    """Make the recurrent weight's lazy gradient, which is one product over all steps."""

    def gradient(out: Array | None) -> Array:
        if namespace(states) is np:
            before = aligned_empty(states.shape, np.result_type(first, states))
            copy_into(before[:, 0], first)
            copy_into(before[:, 1:], states[:, :-1])
        else:
            before = namespace(states).concatenate([first[:, None], states[:, :-1]], axis=1)
        return product(dgates.reshape(-1, dgates.shape[2]).T, before.reshape(-1, before.shape[2]))

    return gradient


@op
@has_cuda_kernel
def lstm_steps(inputs: Operand, weight: Operand, hidden: Operand, cell: Operand) -> Differentiated:
    """Run an LSTM, and give the hidden state and the cell after each step, [2, N, T, H]."""
    xp, first = namespace(inputs), hidden
    states = xp.empty((2, *inputs.shape[:2], weight.shape[1]), inputs.dtype)
    saved = []
    for t in range(inputs.shape[1]):
        i, f, g, o = xp.split(inputs[:, t] + product(hidden, weight.T), 4, axis=1)
        i, f, g, o = logistic(i), logistic(f), xp.tanh(g), logistic(o)
        previous, cell = cell, f * cell + i * g
        squashed = xp.tanh(cell)
        hidden = o * squashed
        states[0, :, t], states[1, :, t] = hidden, cell
        saved.append((i, f, g, o, previous, squashed))

    def backward(dy: Array) -> tuple[Any, ...]:
        dgates, dhidden, dcell = xp.empty(inputs.shape, inputs.dtype), 0, 0
        for t, (i, f, g, o, previous, squashed) in reversed(list(enumerate(saved))):
            dhidden = dhidden + dy[0, :, t]
            dcell = dcell + dy[1, :, t] + dhidden * o * (1 - squashed * squashed)
            parts = [
                dcell * g * i * (1 - i),
                dcell * previous * f * (1 - f),
                dcell * i * (1 - g * g),
                dhidden * squashed * o * (1 - o),
            ]
            dgates[:, t] = xp.concatenate(parts, axis=1)
            dhidden, dcell = product(dgates[:, t], weight), dcell * f
        return dgates, _for_weight(dgates, first, states[0]), dhidden, dcell

    return states, backward


@fused(lstm_steps, launches=True)
def _lstm_steps_fused(
    inputs: Array, weight: Array, hidden: Array, cell: Array
) -> Differentiated | None:
    """Run all of an LSTM's steps in one kernel each way."""
    dtype = inputs.dtype
    if not owns_products(dtype) or any(each.dtype != dtype for each in (weight, hidden, cell)):
        return None
    size = weight.shape[1]
    if not (len(weight) == inputs.shape[2] == 4 * size and hidden.shape == (len(inputs), size)):
        return None
    first, gates = aligned_empty((2, *hidden.shape), dtype), aligned_empty(inputs.shape, dtype)
    parts = min(len(inputs), len(current_mailbox()))
    copy_into(first[0], hidden)
    copy_into(first[1], cell)
    states, entries = aligned_empty((2, *inputs.shape[:2], size), dtype), product_entries(dtype)
    scratch, saved = aligned_empty((len(inputs), 5 * size), dtype), (first, states, gates)
    kernels.recurrence.forward(parts, entries, contiguous(inputs), packed(weight.T), saved, scratch)

    def backward(dy: Array) -> tuple[Any, ...]:
        dy = contiguous(dy, dtype)
        dgates = aligned_empty(gates.shape, dtype)
        carried = zeros(first.shape, dtype)
        kernels.recurrence.backward(
            parts, entries, dy, packed(weight), saved, dgates, carried, scratch
        )
        return dgates, _for_weight(dgates, hidden, states[0]), *carried

    return states, backward


@op
@has_cuda_kernel
def gru_steps(inputs: Operand, weight: Operand, bias: Operand, hidden: Operand) -> Differentiated:
    """Run a GRU, and give the hidden state after each step, [N, T, H]."""
    xp, first = namespace(inputs), hidden
    states = xp.empty((*inputs.shape[:2], weight.shape[1]), inputs.dtype)
    saved = []
    for t in range(inputs.shape[1]):
        given, kept = (
            xp.split(each, 3, axis=1) for each in (inputs[:, t], product(hidden, weight.T) + bias)
        )
        reset, keep = logistic(given[0] + kept[0]), logistic(given[1] + kept[1])
        new = xp.tanh(given[2] + reset * kept[2])
        saved.append((reset, keep, new, kept[2], hidden))
        hidden = states[:, t] = new + keep * (hidden - new)

    def backward(dy: Array) -> tuple[Any, ...]:
        dinputs, dkept = xp.empty((2, *inputs.shape), inputs.dtype)
        dhidden = 0
        for t, (reset, keep, new, recalled, previous) in reversed(list(enumerate(saved))):
            dhidden = dhidden + dy[:, t]
            dnew = dhidden * (1 - keep) * (1 - new * new)
            gates = [
                dnew * recalled * reset * (1 - reset),
                dhidden * (previous - new) * keep * (1 - keep),
            ]
            dinputs[:, t] = xp.concatenate([*gates, dnew], axis=1)
            dkept[:, t] = xp.concatenate([*gates, dnew * reset], axis=1)
            dhidden = dhidden * keep + product(dkept[:, t], weight)
        for_weight = _for_weight(dkept, first, states)
        return dinputs, for_weight, lambda out: dkept.sum(axis=(0, 1)), dhidden

    return states, backward
