"""The loss of a batch, added up from its terms: on the host, or on a GPU without waiting."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend import Array, namespace, to_host
from toolkit.backend.cuda.graph import being_captured
from toolkit.backend.cuda.launching import columns_of, packed
from toolkit.backend.cuda.steps import step_kernels
from toolkit.losses.objective import Term

_ROWS_A_PAGE = 256


class BatchLoss(NamedTuple):
    """The loss that was differentiated, and each term's total and count."""

    value: float
    totals: list[float]
    counts: list[float]


def loss_in(row: list[float]) -> BatchLoss:
    """Read a loss from the row of numbers in which compiled code has left it."""
    return BatchLoss(row[0], row[1 : 1 + len(row) // 2], row[1 + len(row) // 2 :])


class LossSum:
    """Adds up the terms of one batch in Python's numbers. `like` has the gradient's dtype."""

    def __init__(self, terms: Sequence[Term], targets: Array, like: Array) -> None:
        self._like, self._counts = like, [term.count(targets) for term in terms]
        self._weights = [
            term.scale / (1 if term.summed else count + (count == 0))
            for term, count in zip(terms, self._counts, strict=True)
        ]
        self.totals = [0.0] * len(terms)

    def add(self, place: int, value: Any, factor: float) -> Array:
        """Add `value·factor` to a term's total, and give the loss's gradient for that value."""
        if factor:
            self.totals[place] += (
                value if isinstance(value, int | float) else value.item()
            ) * factor
        seed, like = self._weights[place] * factor, self._like
        return (
            like.dtype.type(seed)
            if type(like) is np.ndarray
            else namespace(like).full((), seed, like.dtype)
        )

    def result(self) -> BatchLoss:
        value = sum(map(operator.mul, self._weights, self.totals))
        return BatchLoss(value, self.totals, self._counts)


class PendingLoss(NamedTuple):
    """A `BatchLoss` that is still on the GPU: one row of `page`, an array of many losses."""

    page: Array
    row: int

    @property
    def value(self) -> Array:
        return self.page[self.row, 0]


def read_losses(pending: Sequence[PendingLoss]) -> list[BatchLoss]:
    """Bring losses to the host, with one download for each page."""
    pages = {id(each.page): each.page for each in pending}
    pages = {key: to_host(page) for key, page in pages.items()}
    return [loss_in(pages[id(each.page)][each.row].tolist()) for each in pending]


def scratch_row(terms: int, xp: Any) -> PendingLoss:
    """Make a place for a loss that only the device reads."""
    return PendingLoss(xp.empty((1, 1 + 2 * terms)), 0)


def unused_rows(terms: int, xp: Any) -> Iterator[PendingLoss]:
    """Yield places for the losses of a run. A page is freed with the last loss on it."""
    while True:
        page = xp.empty((_ROWS_A_PAGE, 1 + 2 * terms))
        yield from (PendingLoss(page, row) for row in range(_ROWS_A_PAGE))


class DeviceLossSum:
    """A `LossSum` on the GPU, with one launch for each term that is added.

    Args:
        terms: The terms of the loss.
        targets: Those of the whole batch.
        like: An array with the gradient's dtype.
        loss: Where the sums go.
        halted: If given, it becomes `step` + 1 at the first loss that is not finite.
        step: The batch's number.
        kept: In a CUDA graph, the address at which each replay leaves a copy of the sums.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        targets: Array,
        like: Array,
        loss: PendingLoss,
        halted: Array | None = None,
        step: int = 0,
        kept: Array | None = None,
    ) -> None:
        self._terms, self._like, self._loss, self._kept = terms, like, loss, kept
        self._counts, self._is_first = [_counting(term, targets) for term in terms], True
        graph = being_captured()
        self._halting = halted, step, graph and graph.of_step(int, np.int64)

    def add(self, place: int, value: Any, factor: float) -> Array:
        xp, dtype, term = namespace(self._like), self._like.dtype, self._terms[place]
        seed, counting = xp.empty((), dtype), self._counts[place]
        value = xp.asarray(value, dtype) if factor else None
        labels = 0 if counting[2] is None else counting[2].size
        step_kernels(dtype).over_columns(
            "add_term",
            columns_of(labels, 1),
            *(value, float(factor), float(term.scale), term.summed, *counting),
            *(place, len(self._terms), self._is_first, self._loss.page[self._loss.row]),
            *(self._kept, seed, *self._halting),
        )
        self._is_first = False
        return seed

    def result(self) -> PendingLoss:
        return self._loss


def _counting(term: Term, targets: Array) -> tuple[Any, ...]:
    """Give a term's count for the kernel: a number, one on the device, or labels to count."""
    if (ignored := term.ignored_label(targets)) is not None:
        return 0.0, None, packed(targets), ignored
    count = term.count(targets)
    return (float(count), None, None, 0) if namespace(count) is np else (0.0, count, None, 0)
