"""A convolution with its bias, activation and pooling, as the CPU's jobs compute it."""

import math
from typing import Any

import numpy as np

from toolkit.autodiff.tape import ALL_WANTED, Wanted, selective
from toolkit.backend import Array
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.activations import ActivationJobs
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.elementwise import contiguous, repeated, reshaped, take_rows, total, zeros
from toolkit.backend.products import packed, product_entries, rounds_factors
from toolkit.ops.activations import no_bias
from toolkit.ops.cpu.patches import NO_POOLING, patches_of, pooling_of
from toolkit.ops.windows import Windows

# Adding up the winners' rows pays if they are a small share of the pixels, and are this long.
_FEWEST_PLACES, _FEWEST_VECTORS = 4, 3


class FusedConvolution:
    """One call of a convolution. Without `jobs` it has no bias, no activation and no pooling."""

    def __init__(
        self,
        x: Array,
        weight: Array,
        bias: Array,
        windows: Windows,
        jobs: ActivationJobs | None,
        pools: Windows | None,
    ) -> None:
        self.shape, self.dtype, self.windows, self.jobs = x.shape, x.dtype, windows, jobs
        self.x, self.weight, outputs = _as_factor(x).ravel(), _as_factor(weight), len(weight)
        self.patches = patches = patches_of(x.shape[1:], windows, outputs, x.itemsize)
        pooling = pooling_of((*windows.grid, outputs), pools) if pools else NO_POOLING
        sizes = len(x), patches.group, math.prod(windows.grid), weight.size // outputs, outputs
        self.plan = sizes, patches.tables, pooling
        self.parts = min(len(x), parts_for(len(x) * math.prod(sizes[2:]) // 8))
        self.y = y = aligned_empty((len(x), *(pools or windows).grid, outputs), x.dtype)
        self.saves_output = jobs is None or jobs.saves_output
        self.kept = aligned_empty((y.size if pools or not self.saves_output else 0,), x.dtype)
        self.shift = repeated(no_bias(outputs, x.dtype) if bias is None else bias, y.size)

    def forward(self) -> Array:
        """Run the forward pass, and keep what `backward` needs."""
        flat, filters = self.x, packed(self.weight.reshape(len(self.weight), -1).T, by_table=True)
        activation = self.jobs.forward.entry(flat, flat, flat) if self.jobs else 0
        entries = *product_entries(self.dtype, by_table=True), activation, 0
        inputs, results = (flat, filters, self.shift), (self.y.ravel(), self.kept)
        kernels.convolution.forward(
            self.parts, entries, self.plan, inputs, results, self._scratch()
        )
        return self.y

    @selective
    def backward(self, dy: Array, wanted: Wanted = ALL_WANTED) -> tuple[Any, Any, Any]:
        """Give the gradients of x, the weight and the bias. Unwanted ones are skipped."""
        flat, dtype, outputs = self.x, self.dtype, len(self.weight)
        activation = self.jobs.backward.entry(*[flat] * 5, 0) if self.jobs else 0
        rounding = (
            kernels.packing.round_to_bfloat16.entry(flat, flat) if rounds_factors(dtype) else 0
        )
        entries = *product_entries(dtype, by_table=True), activation, rounding
        saved = self.y.ravel() if self.saves_output else self.kept
        inputs = flat, contiguous(dy, dtype).ravel(), self.shift, saved, self.kept
        dbiases = aligned_empty((self.parts, len(self.shift)), dtype)
        work = self._add_winners if self._has_few_winners else self._multiply_back
        dx, for_weight = work(entries, inputs, dbiases, wanted)
        return dx, for_weight, lambda out: total(dbiases.reshape(-1, outputs), 0, out=out)

    def _multiply_back(self, entries: Any, inputs: Any, dbiases: Array, wanted: Wanted) -> Any:
        """Compute the gradients of x and the weight by matrix products."""
        margins, phases, offsets, places, covers = self.patches.transposed
        weight, dtype, outputs, channels = self.weight, self.dtype, len(self.weight), self.shape[3]
        dx, filters = self.kept[:0], self.kept[:0].reshape(0, 0, 0)
        if wanted[0]:
            dx = (aligned_empty if covers else zeros)(self.shape, dtype)
        if wanted[0] and len(places):
            by_place = contiguous(weight.reshape(outputs, -1, channels).swapaxes(0, 1))
            filters = packed(take_rows(by_place, places).reshape(-1, channels), by_table=True)
        dweights = aligned_empty((self.parts, weight.size if wanted[1] else 0), dtype)
        transposed = dx.ravel(), filters, margins, phases, offsets
        given = entries, self.plan, inputs, (dweights, dbiases), transposed
        kernels.convolution.backward(self.parts, *given, self._scratch())
        return dx, lambda out: reshaped(total(dweights, 0).reshape(-1, outputs).T, weight.shape)

    @property
    def _run(self) -> int:
        """The length of the contiguous runs that a patch consists of."""
        return int(self.shape[3] * (self.windows.size[1] if self.windows.dilation[1] == 1 else 1))

    @property
    def _has_few_winners(self) -> bool:
        """Whether max pooling leaves a gradient so sparse that `_add_winners` is faster."""
        vectors, rest = divmod(self._run * self.dtype.itemsize, processor().vector_bytes)
        return (
            self.plan[2][0].shape[1] >= _FEWEST_PLACES and vectors >= _FEWEST_VECTORS and not rest
        )

    def _add_winners(self, entries: Any, inputs: Any, dbiases: Array, wanted: Wanted) -> Any:
        """Compute the gradients of x and the weight from the pixels that max pooling has chosen."""
        weight, dtype, parts, outputs = self.weight, self.dtype, self.parts, len(self.weight)
        corners = self.patches.tables[1][self.plan[2][0] // outputs]
        dx = aligned_empty(self.shape if wanted[0] else (0,), dtype)
        dweights = aligned_empty((parts, weight.size if wanted[1] else 0), dtype)
        listed = (
            aligned_empty((parts, corners.size * outputs), kind) for kind in (np.int64, dtype)
        )
        lists = self._run, corners, *listed, aligned_empty((parts, corners.size + 16), np.int64)
        results = dweights, dbiases, dx.ravel(), weight.ravel()
        job = kernels.sparse_convolution.backward.of(dtype.itemsize)
        job(parts, entries, self.plan, inputs, results, lists, self._scratch())
        return dx, lambda out: total(dweights.reshape(parts, *weight.shape), 0, out=out)

    def _scratch(self) -> Array:
        return aligned_empty((self.parts, 4, self.patches.scratch), self.dtype)


def _as_factor(x: Array) -> Array:
    """Give a contiguous array, which is rounded to bfloat16 if the backend's products want that."""
    if not rounds_factors(x.dtype):
        return contiguous(x)
    rounded = aligned_empty(x.shape, x.dtype)
    kernels.packing.round_to_bfloat16(parts_for(x.size), contiguous(x).ravel(), rounded.ravel())
    return rounded
