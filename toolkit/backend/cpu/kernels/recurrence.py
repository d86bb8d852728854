"""An LSTM over whole sequences. Each thread takes some examples through all their steps."""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import address, copy_bytes, portion
from toolkit.backend.cpu.intrinsics.scalar import exp, inlined, subroutine, tanh
from toolkit.backend.cpu.kernels.product import in_panels, matrix, multiply
from toolkit.backend.products import PACKED


@inlined()
def _four(gates: Array, size: int) -> tuple[Array, Array, Array, Array]:
    """Give views that start at the input, forget, candidate and output gates."""
    return gates, gates[size:], gates[2 * size :], gates[3 * size :]


@subroutine
def _activate_gates(inputs: Array, recalled: Array, gates: Array, size: int) -> None:
    """Compute one step's gates from the input's and the hidden state's parts of them."""
    one = inputs.dtype.type(1)
    for j in range(np.uint64(2 * size), np.uint64(3 * size)):
        gates[j] = tanh(inputs[j] + recalled[j])
    for start, stop in ((0, 2 * size), (3 * size, 4 * size)):
        for j in range(np.uint64(start), np.uint64(stop)):
            gates[j] = one / (one + exp(-inputs[j] - recalled[j]))


def forward(
    entries: Any, inputs: Array, weight: Array, saved: Any, scratch: Array, part: int, parts: int
) -> None:
    """Take one thread's examples through every step, and keep their states and gates.

    `inputs` is [N, T, 4H], and `weight` is [H, 4H] in panels. `saved` is (the first states, all
    states, the gates), with states [hidden and cell, N, …, H]. `scratch` is [N, 5H].
    """
    first_states, states, gates = saved
    examples, steps, size = states.shape[1:]
    first, last = portion(examples, part, parts)
    for t in range(steps if last > first else 0):
        # A copy of the hidden state follows each example's recalled gates, close to the others'.
        hidden = (
            matrix(scratch[first][4 * size :], 5 * size, 1)
            if t
            else matrix(first_states[0, first], size, 1)
        )
        recalled, sizes = matrix(scratch[first], 5 * size, 1), (last - first, 4 * size, size)
        multiply(entries, hidden, in_panels(weight), recalled, sizes, PACKED)
        for n in range(first, last):
            _activate_gates(inputs[n, t], scratch[n], gates[n, t], size)
            i, f, g, o = _four(gates[n, t], size)
            before = states[1, n, t - 1] if t else first_states[1, n]
            cell, output, copy = states[1, n, t], states[0, n, t], scratch[n][4 * size :]
            for j in range(size):
                cell[j] = f[j] * before[j] + i[j] * g[j]
            for j in range(size):
                output[j] = copy[j] = o[j] * tanh(cell[j])


def backward(
    entries: Any,
    dy: Array,
    weight: Array,
    saved: Any,
    dgates: Array,
    carried: Array,
    scratch: Array,
    part: int,
    parts: int,
) -> None:
    """Take one thread's examples back through every step, and fill in `dgates`.

    `weight` is [4H, H] in panels. `carried` starts as zeros, and ends as the first states'
    gradients. With more arrays in one loop, the compiler would not vectorise it.
    """
    first_states, states, gates = saved
    examples, steps, size = states.shape[1:]
    first, last = portion(examples, part, parts)
    one = dy.dtype.type(1)
    for t in range(steps - 1 if last > first else -1, -1, -1):
        for n in range(first, last):
            i, f, g, o = _four(gates[n, t], size)
            di, df, dg, do = _four(scratch[n], size)
            before = states[1, n, t - 1] if t else first_states[1, n]
            cell, dhidden, dcell = states[1, n, t], carried[0, n], carried[1, n]
            dy_hidden, dy_cell = dy[0, n, t], dy[1, n, t]
            for j in range(size):
                squashed, passed = tanh(cell[j]), (dhidden[j] + dy_hidden[j]) * o[j]
                do[j] = passed * squashed * (one - o[j])
                dcell[j] += dy_cell[j] + passed * (one - squashed * squashed)
            for j in range(size):
                di[j] = dcell[j] * g[j] * i[j] * (one - i[j])
                dg[j] = dcell[j] * i[j] * (one - g[j] * g[j])
            for j in range(size):
                df[j] = dcell[j] * before[j] * f[j] * (one - f[j])
                dcell[j] *= f[j]
            copy_bytes((address(dgates[n, t]), address(di), dgates.strides[1]))
        changes, sizes = (
            matrix(scratch[first], 5 * size, 1),
            (last - first, size, 4 * size),
        )
        multiply(
            entries, changes, in_panels(weight), matrix(carried[0, first], size, 1), sizes, PACKED
        )
