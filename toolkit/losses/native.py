"""The common losses as CPU jobs, so that a recorded step needs no Python for its loss.

Each returns the gradient of the outputs, and fills in `results`: the loss, its total and its count.
Where the loss is not finite, the general code must take over, and will raise if a label is wrong.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from toolkit.autodiff.op import is_fusable, value_of
from toolkit.backend import Array
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.elementwise import contiguous, copy_into
from toolkit.losses import alignment, categorical, pointwise
from toolkit.losses.objective import TargetLoss, Term

_OF_RESIDUALS = (pointwise.mse, pointwise.mae, pointwise.huber)


def native_loss(
    terms: Sequence[Term], outputs: Any, targets: Array, results: Array
) -> Array | None:
    """Compute a run's loss and give its gradient, or give None if no job suits these terms."""
    if len(terms) != 1 or type(term := terms[0]) is not TargetLoss or term.unscale:
        return None
    # By identity, since a user's loss need not be hashable.
    launch = next((each for loss, each in _LAUNCHERS.items() if loss is term.function), None)
    if launch is None or not is_fusable(outputs) or outputs.ndim < 2:
        return None
    members = term.members(outputs) or 1
    shape = (len(outputs), outputs.shape[2]) if term.members(outputs) else outputs.shape
    factors = float(term.scale), term.summed, 1 / members
    given = _LossInputs(contiguous(outputs), shape, members, targets, factors, results)
    if (found := launch(term, given)) is None:
        return None
    losses, doutputs, factor = found
    kernels.losses.add_losses(1, losses, (*factors[:2], factor), results)
    return doutputs.reshape(outputs.shape)


def finite_loss(
    terms: Sequence[Term], outputs: Any, targets: Array
) -> tuple[list[float], Array] | None:
    """Give the results and the gradient of `native_loss`, if it has them and the loss is finite."""
    gradient = native_loss(terms, value_of(outputs), targets, results := np.zeros(3))
    return None if gradient is None or not np.isfinite(results[0]) else (results.tolist(), gradient)


class _LossInputs(NamedTuple):
    """A batch. `shape` is that of one member's outputs, and `factors` are as the jobs take them."""

    outputs: Array
    shape: tuple[int, ...]
    members: int
    targets: Array
    factors: tuple[float, bool, float]
    results: Array

    def for_results(self, rows: Array) -> tuple[Array, Array]:
        """Allocate a loss for each row, and the rows' gradient."""
        return aligned_empty((len(rows),), rows.dtype), aligned_empty(rows.shape, rows.dtype)

    def seed_by_example(self) -> float:
        """Count the examples, and give the factor of a loss whose mean is over them."""
        scale, summed, factor = self.factors
        copy_into(self.results[2:], len(self.targets))
        return scale / (1 if summed else len(self.targets)) * factor


RowLosses = tuple[Array, Array, float] | None
"""Each row's loss, the gradient, and the factor that makes the sum of the losses a total."""


def _cross_entropy(term: TargetLoss, given: _LossInputs) -> RowLosses:
    settings, labels, dtype = term.settings, given.targets, given.outputs.dtype
    if (
        labels.dtype != np.int64
        or labels.shape != given.shape[:-1]
        or settings.get("label_smoothing")
    ):
        return None
    weights = (
        np.zeros(0, dtype) if settings["weight"] is None else np.array(settings["weight"], dtype)
    )
    if len(weights) not in (0, given.shape[-1]):
        return None
    ignored = categorical.label_to_ignore(settings["ignore_index"])
    rows, labels = given.outputs.reshape(-1, given.shape[-1]), contiguous(labels).ravel()
    seed, results = aligned_empty((1,), dtype), given.for_results(rows)
    kernels.losses.count_labels(1, labels, ignored, weights, given.factors, given.results, seed)
    options = ignored, given.members, weights
    kernels.losses.cross_entropy(parts_for(4 * rows.size), rows, labels, options, seed, *results)
    return *results, given.factors[2]


def _of_residuals(term: TargetLoss, given: _LossInputs) -> RowLosses:
    """Launch the job for a loss of outputs − targets: MSE, MAE or Huber."""
    targets, real = given.targets, given.outputs.dtype.type
    if targets.dtype != real or targets.shape != given.shape:
        return None
    targets = contiguous(targets).reshape(len(targets), -1)
    rows, each = given.outputs.reshape(-1, targets.shape[1]), 1 if term.summed else targets.shape[1]
    options = _OF_RESIDUALS.index(term.function), given.members, real(term.settings.get("delta", 1))
    seed, results = real(given.seed_by_example() / each), given.for_results(rows)
    kernels.losses.of_residuals(parts_for(4 * rows.size), rows, targets, options, seed, *results)
    return *results, given.factors[2] / each


def _ctc(term: TargetLoss, given: _LossInputs) -> RowLosses:
    logits, targets, real = given.outputs, given.targets, given.outputs.dtype.type
    if logits.ndim != 3 or targets.dtype != np.int64 or targets.shape[:-1] != logits.shape[:1]:
        return None
    if_impossible = 0.0 if term.settings.get("zero_infinity") else np.inf
    options = (real(given.seed_by_example()), not term.summed, if_impossible)
    results = given.for_results(logits)
    paths = alignment.alignment_scratch(logits.shape, targets.shape[1])
    scratch = paths, aligned_empty((len(paths), *logits.shape[1:]), real)
    kernels.ctc.of_logits(len(paths), logits, contiguous(targets), options, results, scratch)
    return *results, 1.0


_LAUNCHERS: dict[Callable[..., Any], Callable[[TargetLoss, _LossInputs], RowLosses]] = {
    categorical.cross_entropy: _cross_entropy,
    alignment.ctc: _ctc,
    **dict.fromkeys(_OF_RESIDUALS, _of_residuals),
}
