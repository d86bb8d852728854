"""The CUDA forms of the losses, each with the samples of the self-check that it must first pass."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from toolkit.autodiff import Differentiated
from toolkit.backend import Array, may_read, namespace
from toolkit.backend.cuda.launching import THREADS, WARP, empty, kernels_in, packed
from toolkit.backend.cuda.ranges import device_note
from toolkit.backend.cuda.registry import Draw, cuda_kernel
from toolkit.losses.alignment import alignment_loss, ranges_of_ctc
from toolkit.losses.categorical import (
    label_to_ignore,
    labels_of,
    softmax_cross_entropy,
    split_ignored,
)


def _logits(draw: Draw) -> list[tuple[Any, ...]]:
    labels = abs(3 * draw(3, 5)).astype(np.int64).clip(0, 6)
    return [(draw(3, 5, 7), labels, 2, True), (draw(5, 1030), 50 * labels[0], None, False)]


@cuda_kernel(softmax_cross_entropy, _logits)
def _softmax_cross_entropy(
    logits: Array, labels: Array, ignore_index: int | None, summed: bool
) -> Differentiated:
    """Compute the losses, their sum and their gradients in one kernel."""
    xp, classes = namespace(logits), logits.shape[-1]
    if may_read(labels):
        split_ignored(labels, classes, ignore_index)
    losses, dlogits = xp.empty(labels.shape, logits.dtype), empty(logits)
    total = xp.empty((), logits.dtype) if summed else None
    ignored = label_to_ignore(ignore_index)
    given = packed(logits), packed(labels), ignored, device_note(), labels_of(classes).code
    kernels_in("softmax", logits).over_rows(
        "cross_entropy", labels.size, classes, *given, losses, dlogits, total
    )
    return total if summed else losses, lambda dy: (dlogits * dy[..., None],)


def _alignments(draw: Draw) -> Iterator[tuple[Any, ...]]:
    labels = np.array([[0, 2, 2], [3, 9, 9], [9, 9, 9], [2, 2, 0]])
    yield draw(4, 7, 4) - 2, labels, np.array([7, 5, 2, 3]), np.array([3, 1, 0, 3]), 1, 0.0


@cuda_kernel(alignment_loss, _alignments)
def _alignment_loss(
    log_probs: Array, labels: Array, frames: Array, lengths: Array, blank: int, if_impossible: float
) -> Differentiated:
    """Compute the losses and their gradients in one kernel, which also checks the whole numbers."""
    (batch, steps, classes), room = log_probs.shape, labels.shape[1]
    losses = empty(log_probs, batch)
    gradients = namespace(log_probs).zeros(log_probs.shape, log_probs.dtype)
    scratch = namespace(log_probs).empty((batch, steps + 3, 2 * room + 1))
    codes = (each.code for each in ranges_of_ctc(log_probs.shape, room, blank))
    given = *map(packed, (log_probs, labels, frames, lengths)), blank, float(if_impossible)
    rest = steps, classes, room, device_note(), *codes, scratch, losses, gradients
    threads = min(THREADS, -(-max(2 * room + 1, steps) // WARP) * WARP)
    kernels_in("ctc", log_probs).launch("ctc_loss", batch, threads, *given, *rest)
    return losses, lambda dy: (gradients * dy[:, None, None],)
