"""Losses over classes, which are the last axis: [..., C] against labels [...]."""

from typing import Any, Literal

import numpy as np

from toolkit import ops
from toolkit.autodiff import Differentiated, Operand, Tensor, fused, op, value_of
from toolkit.backend import Array, may_read, namespace
from toolkit.backend.arrays import on_device_of
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.cuda.ranges import IndexRange
from toolkit.backend.cuda.registry import has_cuda_kernel
from toolkit.errors import UserError
from toolkit.losses.reduction import Reduction, as_floats, class_weights, reduce
from toolkit.ops.softmax import log_probabilities
from toolkit.settings import Share, checked

_NO_LABEL = np.iinfo(np.int64).min


def label_to_ignore(ignore_index: int | None) -> int:
    """Return `ignore_index`, or for None, an integer that is no label."""
    return _NO_LABEL if ignore_index is None else ignore_index


@checked
def nll(
    input: Operand,
    target: Array,
    weight: Any = None,
    *,
    ignore_index: int | None = -100,
    inputs: Literal["log_probs", "probs"] = "log_probs",
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the negative log-likelihood, `-weight[label] * input[label]`.

    The mean divides by the total weight of the positions that are not ignored, and is 0 if there
    are none.

    Args:
        input: Log-probabilities or probabilities, [..., C].
        target: Integer labels [...].
        weight: One weight for each class, [C], or None.
        ignore_index: The label of positions that give no loss and no gradient, or None.
        inputs: What `input` holds: `"log_probs"` or `"probs"`. Probabilities are first clamped to
            at least 1e-7 (float16: 6.1e-5).
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    floor = 6.1e-5 if getattr(input, "dtype", None) == np.float16 else 1e-7
    input = as_floats(input)
    labels, weight = _as_labels(target, input), class_weights(weight, input)
    counted, safe = split_ignored(labels, input.shape[-1], ignore_index)
    picked = pick(input, safe, counted, 1.0 if inputs == "probs" else 0.0)
    losses = -(ops.log(ops.clip(picked, floor)) if inputs == "probs" else picked)
    return _reduce_by_label(losses, labels, weight, ignore_index, reduction)


def cross_entropy(
    input: Operand,
    target: Operand,
    weight: Any = None,
    *,
    ignore_index: int | None = -100,
    label_smoothing: Share = 0.0,
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the softmax cross-entropy, which is `nll` of the log-softmax of logits.

    With probabilities as targets nothing is ignored, and the mean divides by the number of
    positions.

    Args:
        input: Logits [..., C].
        target: Integer labels [...], or class probabilities [..., C].
        weight: One weight for each class, [C], or None.
        ignore_index: The label of positions that give no loss and no gradient, or None.
        label_smoothing: The weight of the uniform distribution that is mixed into each target.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    if not 0 <= label_smoothing <= 1:
        raise UserError(f"expected a number from 0 to 1, got {label_smoothing}.", "label_smoothing")
    input = as_floats(input)
    target = target if isinstance(target, Tensor) else on_device_of(value_of(input), target)
    weight = class_weights(weight, input)
    if target.dtype.kind in "fc" and target.shape == input.shape:
        soft = ops.constant_like(target, input)
        return reduce(_against_shares(input, soft, weight, label_smoothing), reduction)
    labels = _as_labels(target, input)
    if not label_smoothing:
        summed = weight is None and reduction == "sum"
        losses = softmax_cross_entropy(input, labels, ignore_index, summed)
        if summed:
            return losses
        return _reduce_by_label(losses, labels, weight, ignore_index, reduction)
    counted, safe = split_ignored(labels, input.shape[-1], ignore_index)
    shares = ops.constant_like(one_hot(safe, input.shape[-1]), input)
    losses = _against_shares(
        ops.where(counted[..., None], input, 0), shares, weight, label_smoothing
    )
    mass = label_mass(labels, weight, ignore_index)
    return reduce(ops.where(counted, losses, 0), reduction, mass)


def one_hot(labels: Array, classes: int) -> Array:
    """Turn labels [...] into booleans [..., classes]."""
    return labels[..., None] == namespace(labels).arange(classes)


def label_mass(labels: Array, weight: Array | None, ignore_index: int | None) -> Any:
    """Add up the weight of the labels that are not ignored, which the mean divides by."""
    if weight is None and ignore_index is None:
        return labels.size
    xp = namespace(labels)
    counted = labels != label_to_ignore(ignore_index)
    if weight is None:
        return int(xp.count_nonzero(counted)) if may_read(labels) else counted.sum(dtype=np.float32)
    return xp.where(counted, on_device_of(labels, weight)[xp.where(counted, labels, 0)], 0).sum()


def _reduce_by_label(
    losses: Operand, labels: Array, weight: Array | None, ignore_index: int | None, reduction: str
) -> Operand:
    """Weigh each loss by its label's class, and reduce them."""
    if weight is not None:
        losses = losses * weight[split_ignored(labels, len(weight), ignore_index)[1]]
    mass = label_mass(labels, weight, ignore_index) if reduction == "mean" else None
    return reduce(losses, reduction, mass)


def _against_shares(logits: Operand, shares: Operand, weight: Array, smoothing: float) -> Operand:
    """Compute each position's cross-entropy against class probabilities."""
    if smoothing:
        shares = (1 - float(smoothing)) * shares + float(smoothing) / logits.shape[-1]
    shares = shares if weight is None else shares * weight
    logs = ops.log_softmax(logits)
    # A class that is masked with −inf and has no share adds nothing, where 0·∞ would be NaN.
    absent = (value_of(shares).real == 0) & (value_of(logs).real == -np.inf)
    return -ops.sum(shares * ops.where(absent, 0, logs), axis=-1)


def _as_labels(target: Any, input: Operand) -> Array:
    """Check that a target holds labels that fit the input, and give them as int64."""
    labels = on_device_of(value_of(input), value_of(target))
    if input.ndim == 0 or labels.dtype.kind not in "iu" or labels.shape != input.shape[:-1]:
        raise UserError(
            f"the labels are {labels.dtype} with shape {labels.shape}, but whole numbers with "
            f"shape {input.shape[:-1]} are expected for an input of shape {input.shape}, "
            "whose last axis is the classes."
        )
    return labels.astype(np.int64, copy=False)


def split_ignored(labels: Array, classes: int, ignore_index: int | None) -> tuple[Array, Array]:
    """Check the labels. Returns a mask of those not ignored, and the labels with 0 for the rest."""
    xp = namespace(labels)
    counted = labels != label_to_ignore(ignore_index)
    safe = xp.where(counted, labels, 0)
    labels_of(classes).check(safe)
    return counted, safe


def labels_of(classes: int) -> IndexRange:
    """Return the range of valid labels for a number of classes."""
    message = (
        f"the label {{}} is out of range for {classes} classes. "
        f"Labels go from 0 to {classes - 1}; to leave a label out, pass it as ignore_index."
    )
    return IndexRange(0, classes, UserError, message)


@op
def pick(x: Operand, labels: Array, counted: Array, otherwise: float) -> Differentiated:
    """Take x[..., label] where `counted` holds. No other value is looked at, so it may be NaN."""
    xp = namespace(x)
    y = xp.where(counted, xp.take_along_axis(x, labels[..., None], -1)[..., 0], otherwise)
    chosen = one_hot(labels, x.shape[-1]) & counted[..., None]
    return y, lambda dy: (xp.where(chosen, dy[..., None], 0),)


@op
@has_cuda_kernel
def softmax_cross_entropy(
    logits: Operand, labels: Array, ignore_index: int | None, summed: bool
) -> Differentiated:
    """Compute each position's cross-entropy against its label, or their sum if `summed`."""
    xp = namespace(logits)
    counted, safe = split_ignored(labels, logits.shape[-1], ignore_index)
    logs = log_probabilities(xp.where(counted[..., None], logits, 0))
    losses = xp.where(counted, -xp.take_along_axis(logs, safe[..., None], -1)[..., 0], 0)

    def backward(dy: Array) -> tuple[Array]:
        dlogits = xp.exp(logs) - one_hot(safe, logits.shape[-1])
        return (dlogits * xp.where(counted, dy, 0)[..., None],)

    return losses.sum() if summed else losses, backward


@fused(softmax_cross_entropy)
def _softmax_cross_entropy_fused(
    logits: Array, labels: Array, ignore_index: int | None, summed: bool
) -> Differentiated | None:
    """Compute the losses and their gradients in one CPU kernel."""
    rows, dtype = np.ascontiguousarray(logits).reshape(-1, logits.shape[-1]), logits.dtype
    losses, dlogits = np.empty(len(rows), dtype), np.empty_like(rows)
    settings = label_to_ignore(ignore_index), 1, np.zeros(0, dtype)
    given = rows, np.ravel(labels), settings, np.ones(1, dtype), losses, dlogits
    kernels.losses.cross_entropy(parts_for(4 * rows.size), *given)
    if np.isnan(total := losses.sum(dtype=np.float64)):
        return None  # The plain code words the error, if a label is out of range.
    dlogits = dlogits.reshape(logits.shape)
    if summed:
        return dtype.type(total), lambda dy: (dlogits * dy,)
    return losses.reshape(labels.shape), lambda dy: (dlogits * dy[..., None],)
