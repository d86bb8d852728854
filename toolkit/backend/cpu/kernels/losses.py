"""The usual losses, each with its gradient.

`losses` gets one loss for each row. The gradient is that of their sum times `seed[0]`.
An ensemble has `members` rows in a run for each target. A label that
is out of range makes the loss NaN.
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import address, pointer, portion
from toolkit.backend.cpu.intrinsics.scalar import accumulate, exp

SQUARED, ABSOLUTE, HUBER = range(3)
_ELEMENTS_AT_ONCE = 4096


def count_labels(
    labels: Array,
    ignored: int,
    weights: Array,
    factors: Any,
    results: Array,
    seed: Array,
    part: int,
    parts: int,
) -> None:
    """Put the weight of the labels that count in `results[2]`, and the gradient's seed in `seed`.

    `factors` is (the term's scale, whether it is summed, the factor of its total).
    """
    count = 0.0
    for label in labels:
        if label != ignored:
            count += weights[label] if 0 <= label < len(weights) else 1
    results[2] = count
    seed[0] = factors[0] / (1 if factors[1] else count + (count == 0)) * factors[2]


def add_losses(losses: Array, factors: Any, results: Array, part: int, parts: int) -> None:
    """Complete `results`: the loss, its total and its count. `count_labels` explains `factors`."""
    whole = 0.0
    for each in losses:
        whole += each
    results[1] = losses.dtype.type(whole) * factors[2]
    results[0] = factors[0] / (1 if factors[1] else results[2] + (results[2] == 0)) * results[1]


def cross_entropy(
    logits: Array,
    labels: Array,
    settings: Any,
    seed: Array,
    losses: Array,
    dlogits: Array,
    part: int,
    parts: int,
) -> None:
    """Compute the softmax cross-entropy.

    `settings` is (the ignored label, the members, the classes' weights or an empty array).
    """
    (ignored, members, weights), classes, real = settings, logits.shape[1], logits.dtype.type
    first, last = portion(len(logits), part, parts)
    group = 1 + _ELEMENTS_AT_ONCE // classes
    for top in range(first, last, group):
        bottom = min(top + group, last)
        for i in range(top, bottom):
            row, shifted, peak = logits[i], dlogits[i], logits[i, 0]
            for j in range(classes):
                peak = row[j] if row[j] > peak else peak
            for j in range(classes):
                shifted[j] = row[j] - peak
            losses[i] = peak
        # One long loop vectorises even when there are few classes.
        flat = pointer(address(dlogits[top]), real)
        for k in range((bottom - top) * classes):
            flat[k] = exp(flat[k])
        for i in range(top, bottom):
            label, shares, total = labels[i // members], dlogits[i], real(0)
            if label == ignored or not 0 <= label < classes:
                losses[i] = 0 if label == ignored else np.nan
                for j in range(classes):
                    shares[j] = 0
                continue
            for j in range(classes):
                total = accumulate(total, shares[j])
            weight, inverse = weights[label] if len(weights) else real(1), real(1) / total
            losses[i] = (np.log(total) - (logits[i, label] - losses[i])) * weight
            own, factor = shares[label] * inverse - real(1), seed[0] * weight
            for j in range(classes):
                shares[j] = shares[j] * inverse * factor
            shares[label] = own * factor


def of_residuals(
    outputs: Array,
    targets: Array,
    settings: Any,
    seed: Any,
    losses: Array,
    doutputs: Array,
    part: int,
    parts: int,
) -> None:
    """Compute a loss of outputs − targets, summed over each row. Here `seed` is a number.

    `settings` is (SQUARED, ABSOLUTE or HUBER, the members, Huber's delta).
    """
    (kind, members, delta), real = settings, outputs.dtype.type
    first, last = portion(len(outputs), part, parts)
    for i in range(first, last):
        total = 0.0
        for j in range(outputs.shape[1]):
            r = outputs[i, j] - targets[i // members, j]
            sign = real(1) if r > 0 else real(-1) if r < 0 else abs(r)
            if kind == SQUARED:
                slope, loss = r + r, r * r
            elif kind == ABSOLUTE:
                slope, loss = sign, abs(r)
            else:
                slope = delta * sign if abs(r) > delta else r
                loss = slope * (r - slope / real(2))
            total += loss
            doutputs[i, j] = slope * seed
        losses[i] = total
