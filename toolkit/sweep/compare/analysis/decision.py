"""Multiple comparisons with the best (Hsu 1984): whom to recommend, and with what bound."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import scipy

from toolkit.backend import Array
from toolkit.sweep.compare.analysis.uncertainty import Scores, Uncertainty, weighted_sum
from toolkit.sweep.compare.metrics import usual_margin

Outcome = Literal["better", "equivalent", "cannot tell"]


@dataclass(frozen=True)
class Evidence:
    """The held-out `scores` of each candidate, signed so that higher is better.

    A run that diverged has the score NaN. Runs can be added `increment` at a time. `min_variance`
    is a floor on the variance that the held-out rows give a difference. It does not apply to
    identical candidates, which have the same `digests` of their weights. `misses` counts each
    candidate's runs that did not reach `trainer.target`.
    """

    metric: str
    sign: int
    scores: Mapping[str, Scores]
    increment: int = 1
    min_variance: float = 0.0
    digests: Mapping[str, str | None] = field(default_factory=dict)
    baselines: Mapping[str, Scores] = field(default_factory=dict)
    misses: Mapping[str, int] = field(default_factory=dict)

    @functools.cached_property
    def diverged(self) -> dict[str, Array]:
        return {name: np.isnan(each.values) for name, each in self.scores.items()}

    @functools.cached_property
    def filled(self) -> dict[str, Scores]:
        """The scores, with each diverged run counted as the worst that finished on its split."""
        filled = {name: Scores(*map(np.array, each)) for name, each in self.scores.items()}
        if not any(each.any() for each in self.diverged.values()):
            return filled
        finished = [
            (values[place], place[0], influence[place])
            for values, influence in self.scores.values()
            for place in zip(*np.nonzero(~np.isnan(values)), strict=True)
        ]
        for name, lost in self.diverged.items() if finished else ():
            for split, seed in zip(*np.nonzero(lost), strict=True):
                worst = min(finished, key=lambda run: (run[1] != split, run[0]))
                filled[name].values[split, seed], _, filled[name].influence[split, seed] = worst
        return filled

    def contrast(self, weights: Mapping[str, float]) -> Uncertainty:
        """A weighted sum of candidates' scores, such as the difference of two, run by run."""
        scores = weighted_sum((weight, self.filled[name]) for name, weight in weights.items())
        are_same = len({self.digests.get(name) or name for name in weights}) == 1
        floor = 0.0 if are_same and not scores.values.any() else self.min_variance
        return Uncertainty.of(scores, floor, self.increment)

    def uncertainty(self, scores: Scores) -> Uncertainty:
        return Uncertainty.of(scores, self.min_variance, self.increment)

    def p_of_diverging_more(self, name: str, other: str) -> float:
        """The one-sided sign test of whether a candidate diverges more often than another."""
        a, b = self.diverged[name], self.diverged[other]
        common = tuple(map(slice, np.minimum(a.shape, b.shape)))
        worse, better = (a[common] & ~b[common]).sum(), (b[common] & ~a[common]).sum()
        return float(scipy.special.bdtr(better, worse + better, 0.5))


@dataclass
class Decision:
    """The recommendation that follows from the evidence, with simultaneous confidence bounds.

    A `given_margin` of None is the metric's default margin.
    """

    evidence: Evidence
    given_margin: float | None
    confidence: float

    def __post_init__(self) -> None:
        scores = self.evidence.scores
        # With two candidates, half for each side keeps a false winner within the limit too.
        self.alpha = (1 - self.confidence) / max(len(scores) - 1, 2)
        self._leads: dict[tuple[str, str], Uncertainty] = {}
        self.unstable = [name for name in scores if self._diverges_more(name)]
        """The candidates that are out because they diverge."""
        self._sound = [name for name in scores if name not in self.unstable]
        self._means = {name: self.evidence.filled[name].values.mean() for name in self._sound}
        best = float(max(self._means.values(), default=0.0))
        usual = usual_margin(self.evidence.metric, best)
        self.margin = usual if self.given_margin is None else self.given_margin

    def lead(self, first: str, second: str) -> Uncertainty:
        """How far one candidate is ahead of another."""
        if (first, second) not in self._leads:
            self._leads[first, second] = self.evidence.contrast({first: 1, second: -1})
        return self._leads[first, second]

    def largest_lead(self, first: str, second: str) -> float:
        """The upper bound on how far one candidate is ahead of another."""
        lead = self.lead(*sorted([first, second]))
        return (lead.mean if first < second else -lead.mean) + lead.half_width(self.alpha)

    @functools.cached_property
    def contenders(self) -> list[str]:
        """The candidates that may be the best, since no other is surely ahead of them."""
        pairs = itertools.permutations(self._sound, 2)
        beaten = {first for first, second in pairs if self.largest_lead(first, second) < 0}
        # Pairs on unequal numbers of runs could beat each other in a circle.
        left = [name for name in self._sound if name not in beaten] or self._sound
        return sorted(left, key=lambda name: -self._means[name])

    @functools.cached_property
    def regrets(self) -> dict[str, float]:
        """For each candidate that is not unstable, the bound on how far it is behind the best."""
        return {
            name: max([0.0, *(self.largest_lead(x, name) for x in self.contenders if x != name)])
            for name in self._sound
        }

    @functools.cached_property
    def ranking(self) -> list[str]:
        """The recommended candidate, and then the others by their means."""

        def merit(name: str) -> tuple[float, ...]:
            lost = self.evidence.diverged[name].mean()
            return max(self.regrets[name], self.margin), lost, -self._means[name]

        first = sorted(self.contenders, key=merit)[:1]
        by_mean = sorted(self._sound, key=lambda name: -self._means[name])
        return list(dict.fromkeys([*first, *by_mean, *self.unstable]))

    @property
    def recommended(self) -> str | None:
        return self.ranking[0] if self._sound else None

    @property
    def regret(self) -> float | None:
        return self.regrets.get(self.ranking[0])

    @property
    def is_decided(self) -> bool:
        return self.regret is not None and self.regret <= self.margin

    @property
    def winner(self) -> str | None:
        """The candidate that is better than every other."""
        first, *others = self.ranking
        beats_all = all(self.outcome(first, each, self.alpha) == "better" for each in others)
        return first if beats_all else None

    @property
    def undecided_leads(self) -> list[Uncertainty]:
        """The recommended candidate's leads over those that may beat it by more than the margin."""
        first = self.ranking[0]
        rivals = (name for name in self.contenders if name != first)
        return [self.lead(first, x) for x in rivals if self.largest_lead(x, first) > self.margin]

    def outcome(self, first: str, second: str, alpha: float) -> Outcome:
        """The comparison of a candidate with one that ranks below it."""
        if second in self.unstable:
            return "cannot tell" if first in self.unstable else "better"
        return outcome_of(self.lead(first, second), alpha, self.margin)

    def _diverges_more(self, name: str) -> bool:
        """Whether every run diverged, or more than another's by a one-sided sign test."""
        own, others = self.evidence.diverged[name], self.evidence.diverged
        tests = (self.evidence.p_of_diverging_more(name, other) for other in others)
        return bool(own.all() or (own.any() and min(tests) < self.alpha))


def outcome_of(lead: Uncertainty, alpha: float, margin: float) -> Outcome:
    """Classify a difference between two candidates. `better` holds for whichever is ahead."""
    half_width = lead.half_width(alpha)
    if abs(lead.mean) + half_width <= margin:
        return "equivalent"
    return "better" if abs(lead.mean) > half_width else "cannot tell"
