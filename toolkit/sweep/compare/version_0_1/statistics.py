"""All pairs of candidates, compared over seeds. Scores are such that higher is better."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
import scipy

from toolkit.backend import Array
from toolkit.sweep.statistics import share_of_wins, t_quantile

_POWER = 0.8
MOST_SEEDS = 10_000
# Candidates that are equal end up with unequal settings, by the noise of tuning. So a lead counts
# only if the best quarter of the tuning trials shows one too, or if it is too large for such luck.
# Both bars are in standard deviations of a paired difference, and were set by simulation.
_BAR_IN_TUNING, _BAR_ALONE = 0.5, 1.5


@dataclass(frozen=True)
class Pair:
    """The comparison of `first` with `second`, which ranks below it.

    `outcome` is `better` only for `ahead`. Under the rank test there is no difference or interval.
    `needed` is about how many units a verdict would take, and `doubt` is what stands against one.
    """

    first: str
    second: str
    wins: float
    wins_low: float
    wins_high: float
    outcome: Literal["better", "equivalent", "cannot tell"] = "cannot tell"
    ahead: str | None = None
    test: Literal["t", "rank", "sign"] = "t"
    p: float = 1.0
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    needed: int | None = None
    doubt: Literal["noise", "tuning luck"] | None = None


def ranked(scores: Mapping[str, Array]) -> list[str]:
    """The names, best first. A diverged run scores −∞, and fewer of those come before any mean."""

    def rank(name: str) -> tuple[int, float]:
        finite = scores[name][np.isfinite(scores[name])]
        return -len(finite), -float(finite.mean()) if len(finite) else 0.0

    return sorted(scores, key=rank)


def compare_all(
    scores: Mapping[str, Array],
    tuning: Mapping[str, Array],
    margin: float,
    confidence: float,
    tuning_seeds: int = 1,
) -> list[Pair]:
    """Compare all pairs, with Bonferroni's correction. `tuning` has each tried setting's score."""
    names = list(combinations(ranked(scores), 2))
    alpha = (1 - confidence) / len(names)
    pairs = []
    for first, second in names:
        a, b, lead = scores[first], scores[second], _lead(tuning.get(first), tuning.get(second))
        pair = Pair(first, second, *share_of_wins(a, b, alpha))
        if np.isfinite(a).all() and np.isfinite(b).all():
            pairs.append(_compare(pair, a, b, lead, margin, alpha, tuning_seeds))
        else:
            pairs.append(_by_ranks(pair, a, b, alpha))
    return pairs


def winner_of(pairs: Sequence[Pair]) -> str | None:
    """The candidate that is better than every other."""
    names = dict.fromkeys(name for pair in pairs for name in (pair.first, pair.second))
    beats_all = (x for x in names if sum(pair.ahead == x for pair in pairs) == len(names) - 1)
    return next(beats_all, None)


def _compare(
    pair: Pair, a: Array, b: Array, lead: float | None, margin: float, alpha: float, seeds: int
) -> Pair:
    """Student's paired test, where every run has a score. Tuning averaged over `seeds`."""
    mean, spread, count = float(np.mean(a - b)), float(np.std(a - b, ddof=1)), len(a)
    if spread > 1e-12 * max(abs(a).max(), abs(b).max()):
        error = spread / math.sqrt(count)
        pair = replace(pair, p=2 * float(scipy.special.stdtr(count - 1, -abs(mean) / error)))
    else:
        # Scores such as accuracy come in steps, and may differ by the same one each time by chance.
        spread = error = 0.0
        pair = replace(pair, test="sign", p=2.0 ** (1 - count)) if mean else pair
    reach, luck = t_quantile(alpha, count) * error, spread / math.sqrt(seeds)
    pair = replace(pair, difference=mean, low=mean - reach, high=mean + reach)
    if abs(mean) + reach <= margin:
        return replace(pair, outcome="equivalent")
    if pair.p >= alpha:
        needed = _units_needed(mean, margin - mean, spread, alpha, count)
        return replace(pair, needed=needed, doubt="noise")
    if lead is None or lead >= _BAR_IN_TUNING * luck or mean - reach >= _BAR_ALONE * luck:
        return replace(pair, outcome="better", ahead=pair.first)
    needed = _units_needed(mean - _BAR_ALONE * luck, margin - mean, spread, alpha, count)
    return replace(pair, needed=needed, doubt="tuning luck")


def _lead(a: Array | None, b: Array | None) -> float | None:
    """The gap between the means of the best quarters. None if there was nothing to choose."""
    if a is None or b is None or max(len(a), len(b)) < 2:
        return None
    a, b = (np.sort(x[np.isfinite(x)])[::-1] for x in (a, b))
    count = min(len(a), len(b), -(-max(len(a), len(b)) // 4))
    return float(np.mean(a[:count] - b[:count])) if count else None


def _by_ranks(pair: Pair, a: Array, b: Array, alpha: float) -> Pair:
    """Wilcoxon's test, in which diverging is a larger difference than any between two scores."""
    stats = scipy.stats

    both = np.isfinite(a) & np.isfinite(b)
    differences = np.subtract(a, b, where=both, out=np.zeros(len(a)))
    largest = 1 + 2 * abs(differences).max()
    differences += largest * (np.isfinite(a).astype(int) - np.isfinite(b))
    untied = differences[differences != 0]
    ranks = np.r_[np.sign(untied) * stats.rankdata(abs(untied)), np.zeros(len(a) - len(untied))]
    p = float(stats.wilcoxon(untied).pvalue) if len(untied) > 1 else 1.0
    pair = replace(pair, test="rank", p=p)
    if pair.p < alpha:
        return replace(pair, outcome="better", ahead=pair.first if ranks.sum() > 0 else pair.second)
    needed = _units_needed(abs(ranks.mean()), 0, float(ranks.std(ddof=1)), alpha, len(a))
    return replace(pair, needed=needed if len(untied) else None, doubt="noise")


def _units_needed(gap: float, room: float, spread: float, alpha: float, count: int) -> int | None:
    """The units for an 80% chance to show the `gap`, or to fit into the margin's `room`."""
    # With fewer than this, not even signs that all agree would be significant.
    fewest = max(count + 1, math.floor(2 - math.log2(alpha)))
    counts = np.ceil(np.geomspace(fewest, MOST_SEEDS, 150).round(6))
    quantiles = scipy.special.stdtrit(counts - 1, 1 - alpha / 2) + scipy.special.stdtrit(
        counts - 1, _POWER
    )
    enough = counts[quantiles * spread / np.sqrt(counts) <= max(gap, room)]
    return int(enough[0]) if len(enough) else None
