"""Dividing examples among training, validation and test."""

from typing import NamedTuple

import numpy as np

from toolkit.backend import Array, random
from toolkit.errors import UserError


class Rows(NamedTuple):
    train: Array
    val: Array
    test: Array


def split_rows(
    count: int, val_fraction: float, test_fraction: float, seed: int, labels: Array | None = None
) -> Rows:
    """A random split. With `labels`, each class is divided in the same proportions.

    The test rows do not depend on `val_fraction`.
    """
    if val_fraction + test_fraction >= 1:
        raise UserError(
            f"{val_fraction} for validation and {test_fraction} for the test leave nothing to "
            "train on. Lower data.val_fraction or data.test_fraction.",
            "val_fraction",
        )
    val, test = (
        max(1, round(share * count)) if share else 0 for share in (val_fraction, test_fraction)
    )
    if count - val - test < 1:
        raise UserError(
            f"{count} examples are too few for training, validation and a test. Add examples, "
            "or set data.val_fraction=0 and data.test_fraction=0."
        )
    order = random.permutation(random.key(seed, "split"), count)
    if labels is not None:
        order = order[np.argsort(_place_in_class(labels[order]), kind="stable")]
    parts = order[test + val :], order[test : test + val], order[:test]
    return Rows(*map(np.sort, parts))


def _place_in_class(labels: Array) -> Array:
    """How far through its own class each example lies, between 0 and 1."""
    sizes = np.bincount(labels)
    ranks = np.empty(len(labels))
    ranks[np.argsort(labels, kind="stable")] = np.arange(len(labels))
    return (ranks - (np.cumsum(sizes) - sizes)[labels] + 0.5) / sizes[labels]
