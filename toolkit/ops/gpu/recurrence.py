"""LSTM and GRU on the GPU."""

from collections.abc import Iterator
from typing import Any

from toolkit.autodiff import Differentiated
from toolkit.backend import Array, namespace
from toolkit.backend.cuda import cublas
from toolkit.backend.cuda.launching import MOST_THREADS, empty, kernels_of, packed, source_in
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.backend.cuda.runtime import dropped_bits
from toolkit.backend.elementwise import total
from toolkit.ops.recurrence import gru_steps, lstm_steps

# With a block for each example, every block reads the whole weight at every step. Beyond this many
# reads, a product and a launch for each step are faster.
_MOST_READS = 1 << 24
# For a self-check of both ways.
_SIZES = 5, 350


class _Recurrence:
    """One run of a recurrent layer over a batch. A GRU has a `bias`, and an LSTM a `cell`."""

    def __init__(
        self, inputs: Array, weight: Array, bias: Array, hidden: Array, cell: Array
    ) -> None:
        (examples, steps, width), size = inputs.shape, weight.shape[1]
        constants = {"GATES": width // size, "SIZE": size, "DROPPED": dropped_bits(inputs)}
        self._sizes = examples, steps
        self._is_small = width <= MOST_THREADS and examples * weight.size <= _MOST_READS
        source = source_in("recurrence.cu") + source_in("small_recurrence.cu") * self._is_small
        self._kernels = kernels_of(source, inputs.dtype, **constants)
        self._weight = packed(weight) if self._is_small else cublas.factor(weight)
        self._cell, self._before = packed(cell), empty(inputs, examples, steps, size)
        self._gates = empty(inputs, examples, steps, 4, size)
        self.states = empty(inputs, 1 + (cell is not None), examples, steps, size)
        given = *map(packed, (inputs, bias, hidden, cell)), self.states, self._before, self._gates
        if self._is_small:
            last = *self._sizes, packed(weight.T)
            self._kernels.launch("all_forward", examples, MOST_THREADS, *given, *last)
            return
        for t in range(steps):
            projected = cublas.product(self.states[0, :, t - 1] if t else hidden, self._weight.T)
            rest = *self._sizes, t, projected
            self._kernels.over_elements("step_forward", hidden.size, *given, *rest)

    def backward(self, dy: Array) -> tuple[Any, ...]:
        """Give the gradients of the inputs, the weight, the bias, the hidden state and the cell."""
        (examples, steps), (width, size), like = self._sizes, self._weight.shape, self.states
        dinputs, dcarry = empty(like, examples, steps, width), empty(like, examples, size)
        dprojected, dnext = empty(dinputs) if self._cell is None else dinputs, None
        saved = self._cell, self.states, self._before, self._gates
        given = packed(dy, like), *saved, dinputs, dprojected, dcarry, examples, steps
        if self._is_small:
            dnext = empty(dcarry)
            self._kernels.launch("all_back", examples, MOST_THREADS, *given, self._weight, dnext)
        for t in () if self._is_small else reversed(range(steps)):
            self._kernels.over_elements("step_back", dcarry.size, *given, t, dnext)
            dnext = cublas.product(dprojected[:, t], self._weight)
        rows, before = dprojected.reshape(-1, width), self._before.reshape(-1, size)
        return (
            dinputs,
            lambda out: cublas.product(rows.T, before, out),
            lambda out: total(rows, 0),
            lambda out: dnext + dcarry if self._cell is None else dnext,
            dcarry,
        )


def _fits(gates: int, inputs: Array, weight: Array, *states: Array) -> bool:
    """Say whether the arrays are a layer's. The plain code words the error if they are not."""
    size, xp = weight.shape[-1], namespace(inputs)
    return (
        (inputs.shape[2:], weight.shape) == ((gates * size,), (gates * size, size))
        and all(x.shape == (len(inputs), size) for x in states)
        and all(isinstance(x, xp.ndarray) and x.dtype == inputs.dtype for x in (weight, *states))
    )


def _size_of(inputs: Array, weight: Array, *rest: Array) -> tuple[int]:
    return (weight.shape[-1],)


def _lstms(draw: Draw, *only: int) -> Iterator[tuple[Any, ...]]:
    for size in only or _SIZES:
        yield draw(2, 3, 4 * size), draw(4 * size, size) / size**0.5, *draw(2, 2, size)


@cuda_kernel(lstm_steps, _lstms, _size_of)
def _lstm_steps(inputs: Array, weight: Array, hidden: Array, cell: Array) -> Differentiated | None:
    if not _fits(4, inputs, weight, hidden, cell):
        return None
    run = _Recurrence(inputs, weight, None, hidden, cell)

    def backward(dy: Array) -> tuple[Any, ...]:
        dinputs, dweight, _, dhidden, dcell = run.backward(dy)
        return dinputs, dweight, dhidden, dcell

    return run.states, backward


def _grus(draw: Draw, *only: int) -> Iterator[tuple[Any, ...]]:
    for size in only or _SIZES:
        yield draw(2, 3, 3 * size), draw(3 * size, size) / size**0.5, draw(3 * size), draw(2, size)


@cuda_kernel(gru_steps, _grus, _size_of)
def _gru_steps(inputs: Array, weight: Array, bias: Array, hidden: Array) -> Differentiated | None:
    if not (_fits(3, inputs, weight, hidden) and getattr(bias, "shape", None) == weight.shape[:1]):
        return None
    run = _Recurrence(inputs, weight, packed(bias, inputs), hidden, None)
    return run.states[0], lambda dy: run.backward(dy)[:4]
