"""The conclusion of a comparison that version 0.1 began, in numbers and in words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from toolkit.backend import Array
from toolkit.errors import listing
from toolkit.storage import Result, RunFolder
from toolkit.storage.sweep_records import CandidateRow, SweepRecord, Verdict
from toolkit.sweep.compare.metrics import held_out_metric, usual_margin
from toolkit.sweep.compare.version_0_1 import statistics
from toolkit.sweep.compare.version_0_1.statistics import Pair
from toolkit.sweep.compare.wording import rounded
from toolkit.sweep.results.scores import Runs, by_setting, score
from toolkit.sweep.statistics import mean_and_interval
from toolkit.sweep.trials import split_of

_SHARES = ("accuracy", "macro_f1", "auc", "exact_match", "cer")


def verdict_of(record: SweepRecord, runs: Runs) -> Verdict | None:
    """The verdict of a comparison. It is None until all confirming runs finish or diverge."""
    confirming = [(trial, result) for trial, result in runs if trial.stage == "confirm"]
    statuses = {result.status for _, result in confirming}
    if not confirming or statuses - {"finished", "diverged"}:
        return None
    study, direction = record.study, record.direction
    metric = held_out_metric(record, [result for _, result in confirming])
    unit = "seed" if len({split_of(trial) for trial, _ in confirming}) == 1 else "fold"
    own = {name: _of(confirming, name) for name in record.candidates}
    scores = {name: _by_unit(own[name], unit, metric, direction) for name in own}
    tuning = {name: _tried(_of(runs, name), record.metric, direction) for name in scores}
    margin = study.margin if study.margin is not None else _usual_margin(metric, scores)
    confidence = study.confidence
    pairs = statistics.compare_all(scores, tuning, margin, confidence, study.tuning_seeds)
    sign = 1 if direction == "max" else -1
    candidates = [
        _candidate(name, own[name], sign * scores[name], confidence)
        for name in statistics.ranked(scores)
    ]
    winner, words = statistics.winner_of(pairs), _Words(metric, margin, unit, scores)
    outcome, statement = words.overall(pairs, winner)
    is_tuned = any(map(len, tuning.values()))
    return {
        "outcome": outcome,
        "winner": winner,
        "statement": statement,
        "scope": _scope(record, metric, unit, len(confirming) // len(scores), is_tuned),
        "metric": metric,
        "margin": margin,
        "confidence": confidence,
        "unit": unit,
        "sampling_error": _sampling_error(own[pairs[0].first], metric, record.examples),
        "candidates": candidates,
        "pairs": [asdict(pair) | {"statement": words.pair(pair)} for pair in pairs],
    }


def small_differences(verdict: Verdict) -> list[str]:
    """A warning, if other test examples could well turn a difference round."""
    error, split = verdict["sampling_error"], verdict["metric"].partition("/")[0]
    small = [
        x
        for x in verdict["pairs"]
        if error and x["difference"] and x["difference"] < error and x["outcome"] != "equivalent"
    ]
    pairs = "; ".join(
        f"{x['first']} and {x['second']} ({rounded(x['difference'], 2)})" for x in small[:3]
    )
    more = f", and for {len(small) - 3} more pair(s)" if len(small) > 3 else ""
    warning = (
        f"the {split} split's own sampling error, {rounded(error or 0, 2)}, is larger than the "
        f"difference between {pairs}{more}. Other examples could reverse it."
    )
    return [warning] if small else []


def _candidate(name: str, runs: Runs, values: Array, confidence: float) -> CandidateRow:
    estimate = mean_and_interval(values[np.isfinite(values)], confidence)
    return {
        "name": name,
        "point": runs[0][0].point,
        "n": len(values),
        "diverged": sum(result.status == "diverged" for _, result in runs),
        "mean": estimate["mean"],
        "low": estimate["low"],
        "high": estimate["high"],
    }


def _of(runs: Runs, candidate: str) -> Runs:
    return [(trial, result) for trial, result in runs if trial.candidate == candidate]


def _by_unit(runs: Runs, unit: str, metric: str, direction: str) -> Array:
    """A score for each seed or fold. Runs on one fold share their data, so they count as one."""
    units: dict[str, list[Result]] = {}
    for trial, result in runs:
        units.setdefault(" ".join(split_of(trial)) if unit == "fold" else trial.repeat, []).append(
            result
        )
    return np.array([score(units[name], metric, direction) for name in sorted(units)])


def _tried(runs: Runs, metric: str, direction: str) -> Array:
    groups = by_setting(each for each in runs if each[0].stage == "tune")
    return np.array([score([x for _, x in group], metric, direction) for group in groups])


def _usual_margin(metric: str, scores: Mapping[str, Array]) -> float:
    best = scores[statistics.ranked(scores)[0]]
    return usual_margin(metric, best[np.isfinite(best)].mean() if np.isfinite(best).any() else 0.0)


def _sampling_error(runs: Runs, metric: str, examples: Mapping[str, int]) -> float | None:
    """The standard error of the metric over the choice of examples, for the first candidate."""
    finished = [x for _, x in runs if x.status == "finished" and metric in x.metrics]
    split, _, name = metric.partition("/")
    if finished and name in _SHARES:
        count, mean = examples[split], float(np.mean([each.metrics[metric] for each in finished]))
        # As by Agresti and Coull, so that a perfect score has an error too.
        share = (min(mean, 1) * count + 2) / (count + 4)
        return math.sqrt(share * (1 - share) / (count + 4))
    stored = (RunFolder(x.path).read_evaluation().get("standard_errors", {}) for x in finished)
    errors = [each[name] for each in stored if name in each]
    return float(np.mean(errors)) if errors else None


def _scope(record: SweepRecord, metric: str, unit: str, runs: int, tuned: bool) -> str:
    settings = "these tuned settings" if tuned else "these settings, as given"
    if tuned and (given := [name for name, own in record.spaces.items() if not own]):
        settings += f" ({listing(given)} as given)"
    over = f"over {runs} seeds on one split of this data"
    other = "other splits, other data"
    if unit == "fold":
        seeds = record.study.seeds
        over = f"over {runs // seeds} folds of this data with {seeds} seeds each"
        other = "other data"
    scope = (
        f"This covers {settings}, {over}. It does not cover {other}, other models or other "
        "training lengths."
    )
    if not metric.startswith("test/"):
        scope += " Without test scores, these are of the validation data, which flatters them."
    return scope


class _Words:
    """The sentences of a verdict."""

    def __init__(self, metric: str, margin: float, unit: str, scores: Mapping[str, Array]) -> None:
        self._metric, self._margin, self._unit = metric, margin, unit
        self._count = max(map(len, scores.values()))
        self._unscored = {name for name, own in scores.items() if not np.isfinite(own).any()}

    def pair(self, pair: Pair) -> str:
        both = f"{pair.first} and {pair.second}"
        if {pair.first, pair.second} <= self._unscored:
            return f"Cannot tell {both} apart: both diverged on every {self._unit}."
        if pair.outcome == "equivalent":
            return f"{both} are equivalent within {self._margin:,.10g}."
        if pair.outcome == "better":
            behind = pair.second if pair.ahead == pair.first else pair.first
            said = f"{pair.ahead} is better than {behind}"
            if pair.difference is None:
                return f"{said}, by ranks, with diverged runs last."
            return f"{said}, by {rounded(pair.difference)}."
        if pair.needed:
            more = f"About {pair.needed:,} {self._unit}s would tell."
        else:
            more = f"Not even {statistics.MOST_SEEDS:,} {self._unit}s are likely to tell."
        if pair.doubt == "tuning luck":
            return (
                f"Cannot tell {both} apart: the first is ahead with these settings, but by no more "
                f"than luck in tuning can give. {more} A higher study.tuning_seeds lessens that "
                "luck."
            )
        return f"Cannot tell {both} apart with {self._count} {self._unit}s. {more}"

    def overall(self, pairs: Sequence[Pair], winner: str | None) -> tuple[str, str]:
        first = winner or pairs[0].first
        own = [pair for pair in pairs if first in (pair.first, pair.second)]
        if winner and len(own) > 1:
            return "better", f"{winner} is the best, on {self._metric}. {self.pair(own[0])}"
        if winner:
            return "better", f"On {self._metric}, {self.pair(own[0])}"
        level = [pair for pair in own if pair.ahead != first]
        unsure = [pair for pair in level if pair.outcome != "equivalent"]
        beaten = [pair.second for pair in own if pair.ahead == first]
        said = [f"No single winner on {self._metric}.", *map(self.pair, (unsure or level)[:3])]
        said += [f"{first} is better than {', '.join(beaten)}."] if beaten else []
        return "cannot tell" if unsure else "equivalent", " ".join(said)
