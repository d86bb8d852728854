"""Dividing examples among training, validation and test."""

import itertools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from toolkit.backend import Array, random
from toolkit.errors import UserError
from toolkit.settings import Fraction, Natural, Several

_USUAL_FOLDS = 5
_STRATA = 20
_TESTED_SHARE_OF_TIME = 0.5

BLOCKS = 50
"""The number of blocks that held-out rows are dealt into, to measure their sampling error."""
# Rows that are near in time are alike, so their blocks must be long.
_BLOCKS_IN_TIME = 20


class Rows(NamedTuple):
    """The sorted indices of the examples in each split."""

    train: Array
    val: Array
    test: Array


@dataclass(frozen=True)
class Splitting:
    """The settings that say how examples are divided.

    The test rows depend neither on `val_fraction` nor on `fold`. If the test split is given as a
    file, `test_fold` changes only which rows are for validation.

    Args:
        split: How to hold examples out. `"random"` shuffles them, `"stratified"` keeps the class
            proportions, `"group"` keeps each group in one split, and `"time"` holds out the
            latest. `None` is `"stratified"` for classification, and else `"random"`.
        val_fraction: The fraction of the examples for validation. 0 leaves that split empty.
        test_fraction: The fraction of the examples for the test. 0 leaves that split empty.
        folds: The number of cross-validation folds that the examples outside the test are cut
            into. One fold is then the validation split. It is 5 if only `fold` is given.
        fold: The index of the validation fold, from 0.
        split_seed: The random seed of the split, which the run's `seed` does not affect.
        test_folds: The number of outer folds that all examples are cut into. One of them is then
            the test split, and `val_fraction` is a fraction of the rest. It is 5 if only
            `test_fold` is given.
        test_fold: The index of the test fold, from 0.
    """

    split: Literal["random", "stratified", "group", "time"] | None = None
    val_fraction: Fraction = 0.15
    test_fraction: Fraction = 0.15
    folds: Several | None = None
    fold: Natural | None = None
    split_seed: int = 0
    test_folds: Several | None = None
    test_fold: Natural | None = None

    def __post_init__(self) -> None:
        for key, folds in (("fold", self._folds), ("test_fold", self._test_folds)):
            if folds and ((fold := getattr(self, key)) or 0) >= folds:
                raise UserError(
                    f"expected 0 to {folds - 1}, since data.{key}s is {folds}, got {fold}.", key
                )
        if not (self._folds or self._test_folds) and self.val_fraction + self.test_fraction >= 1:
            raise UserError(
                f"{self.val_fraction} for validation and {self.test_fraction} for the test leave "
                "nothing to train on. Lower data.val_fraction or data.test_fraction.",
                "val_fraction",
            )

    @property
    def _folds(self) -> int | None:
        """The number of folds, or None without cross-validation."""
        return self.folds or (None if self.fold is None else _USUAL_FOLDS)

    @property
    def _test_folds(self) -> int | None:
        return self.test_folds or (None if self.test_fold is None else _USUAL_FOLDS)

    def rows(self, targets: Array, by: Array = None, val: int = 0, test: int = 0) -> Rows:
        """Divide the examples among the splits.

        `targets` are class indices [N] or numbers [N, columns], and `by` has groups or times [N].
        The last `test` examples and the `val` before them come from files of their own, and are
        those splits.
        """
        count = len(targets) - val - test
        if val and self._folds:
            raise UserError("a fold is the validation split, so data.val_path has no use.", "fold")
        order, places = self._order(targets[:count], None if by is None else by[:count])
        share = 0 if test else self.test_fraction
        test_end, shared = _cut(0, share * count, places), count
        if self._test_folds and not (test and self.split == "time"):
            order, places, test_end = self._test_part_first(order, places, self._test_folds)
            test_end = 0 if test else test_end
            shared = len(order) - test_end
        if self._folds:
            train, held = self._fold(order, test_end, places, self._folds)
        else:
            end = test_end if val else _cut(test_end, self.val_fraction * shared, places)
            train, held = order[end:], order[test_end:end]
        if not len(train) or (self._folds and not len(held)):
            raise self._too_few(count if places is None else len(places) - 1)
        return Rows(
            np.sort(train),
            np.arange(count, count + val) if val else np.sort(held),
            np.arange(count + val, len(targets)) if test else np.sort(order[:test_end]),
        )

    def blocks(self, rows: Rows, by: Array = None) -> Array | None:
        """Assign each example to a jackknife block, keeping a group or a stretch of time together.

        It is None if the examples are independent. A split from its own file is cut in file order.
        """
        if self.split not in ("group", "time"):
            return None
        blocks = np.zeros(max(each.max(initial=0) for each in rows) + 1, np.uint8)
        if self.split == "group":
            groups = _ranks(by)[: len(blocks)]
            dealt = shuffled_blocks(groups.max() + 1)[groups]
        for own in filter(len, rows):
            if by is None or own[-1] >= len(by):
                blocks[own] = consecutive_blocks(len(own))
            elif self.split == "time":
                blocks[own] = consecutive_blocks(len(own))[_ranks(by[own], "min")]
            else:
                blocks[own] = dealt[own]
        return blocks

    def _test_part_first(self, order: Array, places: Array, folds: int) -> tuple[Array, Array, int]:
        """The order and its places from the start of the test fold on, and that fold's size.

        The parts before it move to the end. By time they are the future, and are left out.
        """
        is_time, edges = self.split == "time", [0]
        tested = len(order) * (_TESTED_SHARE_OF_TIME if is_time else 1)
        for left in range(min(folds, len(order) + 1), 0, -1):
            edges.append(_cut(edges[-1], max(tested - edges[-1], 1) / left, places))
        if edges[-1] > len(order) or not np.diff(edges).all():
            raise self._too_few(len(order) if places is None else len(places) - 1)
        place = folds - 1 - (self.test_fold or 0) if is_time else self.test_fold or 0
        start, size = edges[place], edges[place + 1] - edges[place]
        if is_time:
            return order[start:], places[places >= start] - start, size
        if places is not None:
            places = np.union1d((places - start) % len(order), len(order))
        return np.roll(order, -start), places, size

    def _order(self, targets: Array, by: Array) -> tuple[Array, Array | None]:
        """The rows in the order in which they are held out, and the places where it may be cut."""
        key = random.key(self.split_seed, "split")
        if self.split == "time":
            return _runs(-(np.arange(len(targets)) if by is None else _ranks(by)))
        if self.split == "group":
            if by is None:
                raise UserError(
                    "is required by data.split=group. Name the groups' column.", "split_by"
                )
            groups = _ranks(by)
            return _runs(random.permutation(key, groups.max() + 1)[groups])
        if by is not None:
            raise UserError("needs data.split=group or data.split=time.", "split_by")
        order = random.permutation(key, len(targets))
        has_classes = targets.ndim == 1
        if self.split == "random" or not (self.split or has_classes):
            return order, None
        strata = targets if has_classes else _ranks(targets[:, 0], "min") * _STRATA // len(order)
        return order[np.argsort(_place_in_class(strata[order]), kind="stable")], None

    def _fold(self, order: Array, start: int, places: Array, folds: int) -> tuple[Array, Array]:
        """The training and validation rows of this fold, from the `order` after `start`.

        By time, the first part is never held out, and a fold trains on its past alone.
        """
        parts, edges = folds + (self.split == "time"), [start]
        if parts > len(order):
            return order[:0], order[:0]
        for left in range(parts, 0, -1):
            edges.append(_cut(edges[-1], (len(order) - edges[-1]) / left, places))
        pieces = [order[a:b] for a, b in itertools.pairwise(edges)]
        if not all(map(len, pieces)):
            return order[:0], order[:0]
        if self.split == "time":
            place = folds - 1 - (self.fold or 0)
            return np.concatenate(pieces[place + 1 :]), pieces[place]
        held = pieces.pop(self.fold or 0)
        return np.concatenate(pieces), held

    def _too_few(self, count: int) -> UserError:
        """The error for `count` examples, groups or times, which leave a split empty."""
        units = {"group": "groups", "time": "distinct times"}.get(self.split or "", "examples")
        if self._test_folds:
            return UserError(
                f"{count} {units} are too few or too uneven for {self._test_folds} test folds. "
                "Lower data.test_folds, or in a comparison study.splits."
            )
        if self._folds:
            return UserError(
                f"{count} {units} are too few or too uneven for {self._folds} folds and a test. "
                "Lower data.folds, or set data.test_fraction=0."
            )
        return UserError(
            f"{count} {units} are too few for training, validation and a test. Add examples, "
            "or set data.val_fraction=0 and data.test_fraction=0."
        )


def shuffled_blocks(count: int) -> Array:
    """Assign `count` independent units to blocks at random, in the same way for every split."""
    return (random.permutation(random.key(0, "blocks"), count) % BLOCKS).astype(np.uint8)


def consecutive_blocks(count: int) -> Array:
    """Assign `count` examples to blocks of consecutive ones."""
    return (np.arange(count) * _BLOCKS_IN_TIME // count).astype(np.uint8)


def _cut(start: int, size: float, places: Array | None) -> int:
    """The end of a part of about `size` rows, which is empty only if the size is 0."""
    if not size:
        return start
    if places is None:
        return start + max(1, round(size))
    later = places[places > start]
    return int(later[abs(later - start - size).argmin()]) if len(later) else start


def _ranks(values: Array, ties: Literal["dense", "min"] = "dense") -> Array:
    """The rank of each value from 0, with ties as in `scipy.stats.rankdata`."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return inverse if ties == "dense" else (np.cumsum(counts) - counts)[inverse]


def _runs(keys: Array) -> tuple[Array, Array]:
    """The rows by rising key, and the places between unequal keys."""
    order = np.argsort(keys, kind="stable")
    return order, np.r_[0, np.flatnonzero(np.diff(keys[order])) + 1, len(keys)]


def _place_in_class(labels: Array) -> Array:
    """How far through its own class each example lies, between 0 and 1."""
    sizes = np.bincount(labels)
    # NumPy sorts up to 16 bits by radix, which is many times as fast.
    order = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
    ranks = np.empty(len(labels))
    ranks[order] = np.arange(len(labels))
    return (ranks - (np.cumsum(sizes) - sizes)[labels] + 0.5) / sizes[labels]
