"""Connectionist temporal classification (Graves et al. 2006)."""

from typing import Any

import numpy as np

from toolkit import ops
from toolkit.autodiff import Differentiated, Operand, fused, op, value_of
from toolkit.backend import Array, Shape, may_read, namespace
from toolkit.backend.arrays import aligned_empty, on_device_of
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.ranges import IndexRange
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.backend.products import by_library
from toolkit.errors import UserError
from toolkit.losses.categorical import one_hot
from toolkit.losses.reduction import Reduction, as_floats, reduce

# Stands for log 0. It is finite, since complex arithmetic on −inf gives NaN.
_NEVER = -1e30


def ctc(
    log_probs: Operand,
    targets: Array,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    zero_infinity: bool = False,
    *,
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the CTC loss: −log of the probability of all paths that collapse to the target.

    The mean divides each loss by its target's length (at least 1) and averages. A sample with no
    valid alignment has no gradient.

    Args:
        log_probs: Log-probabilities [N, T, C].
        targets: Integer labels, padded to [N, S], or concatenated into one vector.
        input_lengths: The number of frames of each sample, [N].
        target_lengths: The number of labels of each sample, [N].
        blank: The index of the blank class.
        zero_infinity: Whether a sample with no valid alignment has a loss of 0 instead of infinity.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    log_probs = as_floats(log_probs)
    if log_probs.ndim != 3:
        raise UserError(f"expected shape [N, T, C], got {log_probs.shape}.", "log_probs")
    classes = log_probs.shape[2]
    if blank not in range(classes):
        raise UserError(f"expected a class from 0 to {classes - 1}, got {blank}.", "blank")
    data = value_of(log_probs)
    targets, frames = on_device_of(data, targets), _lengths(input_lengths, data, "input_lengths")
    if targets.ndim not in (1, 2):
        raise UserError(f"expected shape [N, S] or [ΣS], got shape {targets.shape}.", "targets")
    lengths = _lengths(target_lengths, data, "target_lengths")
    if may_read(lengths) or targets.shape[:-1] != lengths.shape:
        for_labels, for_frames, for_lengths = ranges_of_ctc(data.shape, targets.shape[-1], blank)
        for_frames.check(frames)
        for_lengths.check(lengths)
        targets = _labels(targets, lengths, for_labels, blank)
    labels, if_impossible = targets.astype(np.int64, copy=False), 0.0 if zero_infinity else np.inf
    losses = alignment_loss(log_probs, labels, frames, lengths, blank, if_impossible)
    if reduction == "mean":
        losses = losses / ops.constant_like(np.maximum(lengths, 1), log_probs)
    return reduce(losses, reduction)


def ranges_of_ctc(shape: Shape, room: int, blank: int) -> tuple[IndexRange, IndexRange, IndexRange]:
    """Return the valid ranges of the labels, the input lengths and the target lengths.

    `shape` is that of the log-probabilities, and `room` the length of the targets' last axis.
    """
    _, steps, classes = shape
    for_labels = (
        f"the label {{}} is not allowed: labels go from 0 to {classes - 1}, "
        f"without the blank, {blank}."
    )
    for_lengths = "expected lengths from 0 to {}, got {{}}."
    return (
        IndexRange(0, classes, UserError, for_labels, "targets"),
        IndexRange(0, steps + 1, UserError, for_lengths.format(steps), "input_lengths"),
        IndexRange(0, room + 1, UserError, for_lengths.format(room), "target_lengths"),
    )


def _lengths(given: Any, log_probs: Array, name: str) -> Array:
    """Give one length for each sample, as int64 on the input's device."""
    lengths, batch = on_device_of(log_probs, given), len(log_probs)
    if lengths.shape != (batch,) or (batch and lengths.dtype.kind not in "iu"):
        raise UserError(
            f"expected {batch} whole numbers, got {lengths.dtype} with shape {lengths.shape}.", name
        )
    return lengths.astype(np.int64, copy=False)


def _labels(targets: Array, lengths: Array, allowed: IndexRange, blank: int) -> Array:
    """Check the targets, and give them as [N, S], padded with the blank."""
    xp, padded = namespace(targets), targets.ndim == 2 and len(targets) == len(lengths)
    used = xp.arange(max(lengths.tolist(), default=0)) < lengths[:, None]
    count = int(used.sum())
    if not (padded or targets.shape == (count,)) or (count and targets.dtype.kind not in "iu"):
        raise UserError(
            f"expected whole numbers with shape ({len(used)}, S), or ({count},) laid end to "
            f"end, got {targets.dtype} with shape {targets.shape}.",
            "targets",
        )
    given = targets[:, : used.shape[1]][used] if padded else targets
    if (wrong := (given < 0) | (given >= allowed.high) | (given == blank)).any():
        raise allowed.error_for(given[wrong][0])
    labels = xp.full(used.shape, blank, np.int64)
    labels[used] = given
    return labels


def _states(labels: Array, lengths: Array, blank: int) -> Array:
    """Give each target with a blank before, between and after its labels, as [N, 2S + 1]."""
    xp = namespace(labels)
    states = xp.full((len(labels), 2 * labels.shape[1] + 1), blank, np.int64)
    states[:, 1::2] = xp.where(xp.arange(labels.shape[1]) < lengths[:, None], labels, blank)
    return states


@op
@has_cuda_kernel
def alignment_loss(
    log_probs: Operand,
    labels: Array,
    frames: Array,
    lengths: Array,
    blank: int,
    if_impossible: float,
) -> Differentiated:
    """Compute each sample's CTC loss by the forward-backward recursion.

    `labels` is [N, S], with any padding. `frames` and `lengths` are the samples'
    numbers of frames and labels. A sample with no path gets the loss `if_impossible`.
    """
    xp, states = namespace(log_probs), _states(labels, lengths, blank)
    batch, steps, classes = log_probs.shape
    if not may_read(states):  # Then `ctc` has not checked them.
        ranges = ranges_of_ctc(log_probs.shape, labels.shape[1], blank)
        for allowed, values in zip(ranges, (states, frames, lengths), strict=True):
            allowed.check(values)
    place = xp.arange(states.shape[1])
    live = (xp.arange(steps) < frames[:, None])[..., None]
    # The sums reach the thousands, where float32 would leave the gradient three good digits.
    wide = np.promote_types(log_probs.dtype, np.float64)
    emitted = xp.take_along_axis(log_probs, states[:, None, :], -1).astype(wide)
    emitted = xp.where(live & ~(emitted.real < _NEVER), emitted, _NEVER)
    # A path may jump over a blank, unless the labels on both sides of it are the same.
    jumps = (place >= 2) & (states != xp.roll(states, 2, 1))
    never = xp.full(states.shape, _NEVER, wide)

    def moved(values: Array, by: int) -> Array:
        return xp.where((place >= by) & (place - by < len(place)), xp.roll(values, by, 1), never)

    alphas = [xp.where(place == 0, 0, never)]
    for t in range(steps):
        old = alphas[-1]
        new = _log_sum(old, moved(old, 1), xp.where(jumps, moved(old, 2), never)) + emitted[:, t]
        alphas.append(xp.where(live[:, t], new, old))
    ends = xp.where((place == 2 * lengths[:, None]) | (place == 2 * lengths[:, None] - 1), 0, never)
    total = _log_sum(*(alphas[-1] + ends).T)
    impossible = total.real < _NEVER / 2

    def backward(dy: Array) -> tuple[Array]:
        visits = xp.zeros_like(emitted)
        beta, shift = ends, xp.where(impossible, 0, total)[:, None]
        for t in reversed(range(steps)):
            visits[:, t] = xp.where(live[:, t], xp.exp(alphas[t + 1] + beta - shift), 0)
            on = beta + emitted[:, t]
            new = _log_sum(on, moved(on, -1), moved(xp.where(jumps, on, never), -2))
            beta = xp.where(live[:, t], new, beta)
        by_class = by_library(
            *(x.astype(log_probs.dtype) for x in (visits, one_hot(states, classes)))
        )
        return (by_class * -xp.where(impossible, 0, dy).reshape(batch, 1, 1),)

    return xp.where(impossible, if_impossible, -total).astype(log_probs.dtype), backward


def _log_sum(*terms: Array) -> Array:
    """Compute log Σ e^term without overflow."""
    xp = namespace(terms[0])
    stacked = xp.stack(terms)
    peak = stacked.real.max(axis=0)
    return peak + xp.log(xp.exp(stacked - peak).sum(axis=0))


@fused(alignment_loss)
def _alignment_loss_fused(
    log_probs: Array, labels: Array, frames: Array, lengths: Array, blank: int, if_impossible: float
) -> Differentiated:
    losses = np.empty(len(labels), log_probs.dtype)
    dlogs = np.zeros(log_probs.shape, log_probs.dtype)
    given = *map(np.ascontiguousarray, (labels, frames, lengths)), blank, if_impossible
    scratch = alignment_scratch(log_probs.shape, labels.shape[1])
    kernels.ctc.align(len(scratch), np.ascontiguousarray(log_probs), given, losses, dlogs, scratch)
    return losses, lambda dy: (dlogs * dy[:, None, None],)


def alignment_scratch(shape: Shape, labels: int) -> Array:
    """Allocate what the CPU's jobs need for inputs of a shape, with a row for each thread."""
    each = shape[1] + 2, 2 * labels + 3
    return aligned_empty((parts_for(32 * shape[0] * each[0] * each[1]), *each), np.float64)
