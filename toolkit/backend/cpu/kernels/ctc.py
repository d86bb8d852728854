"""The forward-backward recursion of CTC, in float64 whatever the input's precision.

`scratch` has, for each thread, room for (frames + 2) rows of (2·labels + 3) values.
"""

from typing import Any

import numpy as np

from toolkit.backend.arrays import IGNORED, Array
from toolkit.backend.cpu.intrinsics.calls import portion
from toolkit.backend.cpu.intrinsics.scalar import exp, inlined, subroutine

_NEGLIGIBLE = -40.0


@inlined()
def _log_sum(a: float, b: float) -> float:
    """Compute log(e^a + e^b) without overflow."""
    high, low = (a, b) if a > b else (b, a)
    if low == -np.inf or low - high < _NEGLIGIBLE:
        return high
    return float(high + np.log(1 + np.exp(low - high)))


@subroutine
def _align(logs: Array, labels: Array, blank: int, alpha: Array, dlogs: Array) -> float:
    """Give the loss of one example, and add its gradient to `dlogs` unless it is infinite.

    Even states are blanks, and odd ones labels. Two spare columns lie beyond either end.
    """
    size, frames, beta = 2 * len(labels) + 1, len(logs), alpha[-1]
    for t in range(frames + 1):
        for s in range(size + 2):
            alpha[t, s] = 0 if t == 0 and s == 2 else -np.inf
    for t in range(frames):
        for s in range(size):
            arrive = _log_sum(alpha[t, s + 2], alpha[t, s + 1])
            if s % 2 and s > 1 and labels[s // 2] != labels[s // 2 - 1]:
                arrive = _log_sum(arrive, alpha[t, s])
            alpha[t + 1, s + 2] = arrive + logs[t, labels[s // 2] if s % 2 else blank]
    total = _log_sum(alpha[frames, size + 1], alpha[frames, size])
    for s in range(size + 2):
        beta[s] = 0 if size - 2 <= s < size else -np.inf
    for t in range(-1 if total == -np.inf else frames - 1, -1, -1):
        for s in range(size):
            label = labels[s // 2] if s % 2 else blank
            dlogs[t, label] -= np.exp(alpha[t + 1, s + 2] + beta[s] - total)
            beta[s] += logs[t, label]
        for s in range(size):
            beta[s] = _log_sum(beta[s], beta[s + 1])
            if s % 2 and s + 2 < size and labels[s // 2] != labels[s // 2 + 1]:
                beta[s] = _log_sum(beta[s], beta[s + 2])
    return -total


def align(
    log_probs: Array, given: Any, losses: Array, dlogs: Array, scratch: Array, part: int, parts: int
) -> None:
    """Fill in each example's loss, and add its gradient to `dlogs`, which starts as zeros.

    `given` has the other arguments of `losses.alignment.alignment_loss`.
    """
    labels, frames, lengths, blank, if_impossible = given
    first, last = portion(len(labels), part, parts)
    for n in range(first, last):
        logs, own = log_probs[n][: frames[n]], labels[n][: lengths[n]]
        loss = _align(logs, own, blank, scratch[part], dlogs[n])
        losses[n] = if_impossible if loss == np.inf else loss


def of_logits(
    logits: Array, targets: Array, settings: Any, results: Any, scratch: Any, part: int, parts: int
) -> None:
    """Compute CTC on the log-softmax of logits, with the blank 0, as `kernels.losses` describes.

    `settings` is (the seed, whether a loss is divided by its target's length, the loss where no
    path exists). `results` is (losses, dlogits). `scratch` also has [parts, frames, classes].
    """
    (seed, by_length, if_impossible), (losses, dlogits), real = settings, results, logits.dtype.type
    (_, frames, classes), logs = logits.shape, scratch[1][part]
    first, last = portion(len(targets), part, parts)
    for n in range(first, last):
        length, is_valid, dlogs = 0, True, dlogits[n]
        for label in targets[n]:
            length += label != IGNORED
        for label in targets[n][:length]:
            is_valid &= 0 < label < classes
        for t in range(frames):
            peak, total = logits[n, t, 0], real(0)
            for j in range(classes):
                peak = logits[n, t, j] if logits[n, t, j] > peak else peak
            for j in range(classes):
                total += exp(logits[n, t, j] - peak)
            total = np.log(total)
            for j in range(classes):
                logs[t, j], dlogs[t, j] = logits[n, t, j] - peak - total, 0
        loss = _align(logs, targets[n][:length], 0, scratch[0][part], dlogs) if is_valid else np.nan
        divisor = real(max(length, 1) if by_length else 1)
        losses[n] = real(if_impossible if loss == np.inf else loss) / divisor
        for t in range(frames):
            total = real(0)
            for j in range(classes):
                total += dlogs[t, j]
            for j in range(classes):
                dlogs[t, j] = (dlogs[t, j] - exp(logs[t, j]) * total) * (seed / divisor)
