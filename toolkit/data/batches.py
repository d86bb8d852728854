"""The training batches, as a function of the step."""

import functools
import sys
from collections.abc import Callable
from typing import Literal

import numpy as np

from toolkit.backend import Array, Backend, random
from toolkit.backend.cuda.steps import take_batch
from toolkit.data.dataset import Split
from toolkit.data.feeding import Prefetcher, resident
from toolkit.errors import UserError


def batches_in(examples: int, size: int, drop_last: bool) -> int:
    """The number of batches in one epoch."""
    return examples // size if drop_last else -(-examples // size)


class Batches:
    """The batch of inputs and targets for each training step.

    Each epoch visits every example once, in an order of its own. Its last batch may be short. With
    `weights`, an epoch is as long, and has each example in proportion to its weight. `augment`
    changes a batch's inputs and targets, given the step.
    """

    def __init__(
        self,
        split: Split,
        size: int,
        seed: int,
        shuffle: bool | Literal["once"],
        backend: Backend,
        *,
        drop_last: bool = False,
        weights: Array | None = None,
        augment: Callable[[Array, Array, int], tuple[Array, Array]] | None = None,
    ) -> None:
        self.size, self.seed, self.shuffle, self._backend = size, seed, shuffle, backend
        self._split, self._weights, self._augment = split, weights, augment
        self.per_epoch = batches_in(len(split), size, drop_last)
        if not self.per_epoch:
            raise UserError(
                f"{len(split)} training examples do not fill one batch of {size}. Lower "
                "trainer.batch_size, or keep the last batch.",
                "drop_last",
            )
        self._ordered_epoch: int | None = None

    def rows(self, step: int) -> Array:
        """The indices of a step's examples, on the device if the split is there."""
        epoch, place = divmod(step, self.per_epoch)
        if epoch != self._ordered_epoch:
            order = self._order_of(epoch)
            self._order = order if self._resident is None else self._backend.to_device(order)
            self._ordered_epoch = epoch
        return self._order[place * self.size : (place + 1) * self.size]

    def at(self, step: int) -> tuple[Array, Array]:
        """The inputs and targets of a step, on the backend and augmented."""
        if (held := self._resident) is not None:
            rows = self.rows(step)
            if self._backend.gpu is None:
                inputs, targets = held.inputs.take(rows, axis=0), held.targets.take(rows, axis=0)
            else:
                inputs, targets = take_batch(held.inputs, held.targets, rows)
        elif self._backend.gpu is None:
            batch = self._split[self.rows(step)]
            inputs, targets = map(self._backend.to_device, (batch.inputs, batch.targets))
        else:
            inputs, targets = self._prefetcher.at(step)
        return self._augment(inputs, targets, step) if self._augment else (inputs, targets)

    @property
    def gathered_from(self) -> Split | None:
        """The split on the backend, if a batch is nothing but some of its rows."""
        return None if self._augment else self._resident

    def alike_from(self, step: int) -> int:
        """Count the steps from this one on that have its batch size. If all do, `sys.maxsize`."""
        if self.per_epoch == 1 or self.per_epoch * self.size <= len(self._split):
            return sys.maxsize
        return max(1, self.per_epoch - 1 - step % self.per_epoch)

    @functools.cached_property
    def _resident(self) -> Split | None:
        """The split on the backend, or None if it is too large to stay there."""
        return resident(self._split, self._backend)

    @functools.cached_property
    def _prefetcher(self) -> Prefetcher:
        return Prefetcher(self._split, self.rows, self._backend)

    def _order_of(self, epoch: int) -> Array:
        """The indices of an epoch's examples, in the order in which they are visited."""
        count = len(self._split)
        key = random.key(self.seed, "order", 0 if self.shuffle == "once" else epoch)
        order = random.permutation(key, count) if self.shuffle else np.arange(count)
        if self._weights is None:
            return order
        return _drawn(self._weights, random.key(self.seed, "draws", epoch))[order]


def _drawn(weights: Array, key: int) -> Array:
    """Draw as many indices as there are weights, by systematic sampling.

    An example comes as often as its share says, rounded up or down.
    """
    line = random.permutation(key, len(weights))
    line = line[weights[line] > 0]
    ends = np.cumsum(weights[line] / weights.max(), dtype=np.float64)
    offset = random.uniform(random.key(key, "offset"), ())
    points = (np.arange(len(weights)) + offset) * (ends[-1] / len(weights))
    return np.sort(line[np.searchsorted(ends[:-1], points, side="right")])
