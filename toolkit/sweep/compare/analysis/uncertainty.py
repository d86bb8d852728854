"""The error of a mean score or of a paired difference, from rows, seeds and tuning.

Shapes: S splits, J seeds on each, B blocks of held-out rows.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from toolkit.backend import Array
from toolkit.sweep.compare.analysis.sequential import critical_value


class Scores(NamedTuple):
    """The `values` [S, J] of some runs, and the `influence` [S, J, B] of each block on each."""

    values: Array
    influence: Array


def weighted_sum(terms: Iterable[tuple[float, Scores]]) -> Scores:
    """The weighted sum of several candidates' scores, on the splits and seeds that all have."""
    weights, scores = zip(*terms, strict=True)
    common = tuple(map(slice, np.min([each.values.shape for each in scores], axis=0)))
    parts = zip(*scores, strict=True)
    return Scores(*(sum(w * x[common] for w, x in zip(weights, own, strict=True)) for own in parts))


@dataclass(frozen=True)
class Uncertainty:
    """The `mean` of some `runs`, and its variance by source: `rows`, `seeds` and `splits`.

    Further runs do not reduce the variance from the held-out rows. More seeds reduce that from the
    seeds, and more splits, each with its own tuning, also that from the splits. `freedom` has the
    degrees of freedom of the three. Runs can be added `increment` at a time.
    """

    mean: float
    rows: float
    seeds: float
    splits: float
    runs: int
    increment: int
    freedom: tuple[float, float, float]

    @classmethod
    def of(cls, scores: Scores, min_variance: float = 0.0, increment: int = 1) -> "Uncertainty":
        """The uncertainty of the scores' mean. `min_variance` is a floor on that from the rows.

        A run's error is the sum of what the rows do to every run, what its split does, and what its
        seed does. Splits and seeds act in part through the rows, since each model errs on other
        ones. The influences show that part, so it can be told from their `own`, and counted once.
        """
        values, influence = scores
        (splits, seeds), runs = values.shape, values.size
        used = int(influence.any(axis=(0, 1)).sum())
        blocks = used if used > 1 else influence.shape[-1]
        influence = influence * math.sqrt(blocks / (blocks - 1))

        # The variance among the runs on one split.
        seed_through_rows = float(_variance(influence, 1).sum(-1).mean())
        seed_own = max(float(_variance(values, 1).mean()) - seed_through_rows, 0.0)
        of_seeds = (seed_through_rows + seed_own) / runs
        seed_freedom = _freedom([(seed_through_rows, blocks - 1), (seed_own, runs - splits)])

        # The variance among the splits' means, less what their rows and their seeds explain.
        split_through_rows = float(_variance(influence.mean(axis=1), 0).sum())
        split_own = float(_variance(values.mean(axis=1), 0)) - split_through_rows - seed_own / seeds
        of_splits = max(split_own, 0.0) / splits

        # The jackknife's variance of the mean, less what `of_seeds` holds of it.
        jackknife = float(np.square(influence.mean(axis=(0, 1))).sum())
        of_rows = max(jackknife - seed_through_rows / runs, min_variance)

        freedom = blocks - 1, seed_freedom, splits - 1
        found = cls(float(values.mean()), of_rows, of_seeds, of_splits, runs, increment, freedom)
        if found.error > 1e-9 * abs(found.mean):
            return found
        # A few runs may agree by chance. The error is as if one more had shown no difference.
        return replace(found, seeds=(found.mean / (runs + 1)) ** 2, freedom=(1, runs - 1, 1))

    @property
    def error(self) -> float:
        """The standard error."""
        return math.sqrt(self.rows + self.seeds + self.splits)

    def half_width(self, alpha: float) -> float:
        """The distance from the mean to a confidence bound that fails with chance `alpha`.

        That chance holds for all interim looks together, however many runs are added between them.
        """
        z = critical_value(alpha, self.runs, self.increment, self.rows, self.seeds + self.splits)
        return -float(scipy.special.stdtrit(self._freedom, scipy.special.ndtr(-z))) * self.error

    def interval(self, alpha: float) -> tuple[float, float]:
        """The lower and the upper confidence bound, each of which fails with chance `alpha`."""
        half_width = self.half_width(alpha)
        return self.mean - half_width, self.mean + half_width

    @property
    def p_value(self) -> float:
        """The two-sided p-value of a mean of 0, for one look and one comparison."""
        return 2 * float(scipy.special.stdtr(self._freedom, -abs(self.mean) / (self.error or 1)))

    def with_more(self, seeds: float = 1, splits: float = 1) -> "Uncertainty":
        """The uncertainty to expect with so many times the seeds and the splits."""
        times, (rows, of_seeds, of_splits) = seeds * splits, self.freedom
        parts = self.rows, self.seeds / times, self.splits / splits
        freedom = rows, of_seeds * times, (of_splits + 1) * splits - 1
        return Uncertainty(self.mean, *parts, round(self.runs * times), self.increment, freedom)

    @property
    def _freedom(self) -> float:
        return _freedom(zip((self.rows, self.seeds, self.splits), self.freedom, strict=True))


def _variance(values: Array, axis: int) -> Array:
    """The sample variance along an axis. It is 0 for a single value."""
    return values.var(axis=axis, ddof=min(1, values.shape[axis] - 1))


def _freedom(parts: Iterable[tuple[float, float]]) -> float:
    """Satterthwaite's degrees of freedom for a sum of variances, each with its own."""
    found = [(variance, freedom) for variance, freedom in parts if variance > 0]
    total = sum(variance for variance, _ in found)
    return float(1 / sum((x / total) ** 2 / freedom for x, freedom in found)) if found else 1.0
