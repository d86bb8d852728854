"""A comparison's conclusion, in figures and in plain words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.sweep import inference
from toolkit.sweep.inference import Pair
from toolkit.sweep.searching import by_setting, score
from toolkit.sweep.trials import Trial
from toolkit.tracking.folder import Result, RunFolder

Runs: TypeAlias = Sequence[tuple[Trial, Result]]

_SHARES = ("accuracy", "macro_f1", "auc", "exact_match", "cer")
_SHARE_MARGIN, _RELATIVE_MARGIN = 0.005, 0.01


def verdict_of(about: Mapping[str, Any], runs: Runs) -> dict[str, Any] | None:
    """None until every confirming run has finished or diverged."""
    confirming = [(trial, result) for trial, result in runs if trial.stage == "confirm"]
    if not confirming or any(
        result.status not in ("finished", "diverged") for _, result in confirming
    ):
        return None
    study, direction = about["study"], about["direction"]
    metric = _deciding_metric(about, confirming)
    unit = "seed" if len({_fold(trial) for trial, _ in confirming}) == 1 else "fold"
    scores = {
        name: _by_unit(_of(confirming, name), unit, metric, direction)
        for name in about["candidates"]
    }
    tuning = {name: _tried(_of(runs, name), about["metric"], direction) for name in scores}
    margin = study["margin"] if study["margin"] is not None else _usual_margin(metric, scores)
    pairs = inference.compare_all(
        scores, tuning, margin, study["confidence"], study["tuning_seeds"]
    )
    sign = 1 if direction == "max" else -1
    candidates = [
        {
            "name": name,
            "point": _of(confirming, name)[0][0].point,
            "n": len(scores[name]),
            "diverged": sum(result.status == "diverged" for _, result in _of(confirming, name)),
            **inference.mean_and_interval(
                sign * scores[name][np.isfinite(scores[name])], study["confidence"]
            ),
        }
        for name in inference.ranked(scores)
    ]
    winner, words = (
        inference.winner_of(pairs),
        _Words(metric, margin, unit, scores),
    )
    outcome, statement = words.overall(pairs, winner)
    return {
        "outcome": outcome,
        "winner": winner,
        "statement": statement,
        "scope": _scope(
            about, metric, unit, len(confirming) // len(scores), any(map(len, tuning.values()))
        ),
        "metric": metric,
        "margin": margin,
        "confidence": study["confidence"],
        "unit": unit,
        "sampling_error": _sampling_error(
            _of(confirming, pairs[0].first), metric, about["examples"]
        ),
        "candidates": candidates,
        "pairs": [asdict(pair) | {"statement": words.pair(pair)} for pair in pairs],
    }


def small_differences(verdict: Mapping[str, Any]) -> list[str]:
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


def rounded(value: float, digits: int = 3) -> str:
    """To significant digits, with 5,430 for 5.43e+03."""
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def _deciding_metric(about: Mapping[str, Any], confirming: Runs) -> str:
    """That of the test split, if every run that finished was scored on it."""
    tested: str = about["metric"].replace("val/", "test/")
    has_all = all(tested in x.metrics for _, x in confirming if x.status == "finished")
    return tested if about["examples"]["test"] and has_all else about["metric"]


def _of(runs: Runs, candidate: str) -> Runs:
    return [(trial, result) for trial, result in runs if trial.candidate == candidate]


def _fold(trial: Trial) -> str:
    return " ".join(word for word in trial.repeat.split() if not word.startswith("seed="))


def _by_unit(runs: Runs, unit: str, metric: str, direction: str) -> Array:
    """Runs on one fold share their data, so they count as one observation."""
    units: dict[str, list[Result]] = {}
    for trial, result in runs:
        units.setdefault(_fold(trial) if unit == "fold" else trial.repeat, []).append(result)
    return np.array([score(units[name], metric, direction) for name in sorted(units)])


def _tried(runs: Runs, metric: str, direction: str) -> Array:
    tuning = [each for each in runs if each[0].stage == "tune"]
    groups = by_setting([trial for trial, _ in tuning], [result for _, result in tuning])
    return np.array([score([x for _, x in group], metric, direction) for group in groups.values()])


def _usual_margin(metric: str, scores: Mapping[str, Array]) -> float:
    if metric.endswith((*_SHARES, "r2")):
        return _SHARE_MARGIN
    best = scores[inference.ranked(scores)[0]]
    size = abs(best[np.isfinite(best)].mean()) if np.isfinite(best).any() else 0.0
    return float(f"{_RELATIVE_MARGIN * size:.2g}")


def _sampling_error(runs: Runs, metric: str, examples: Mapping[str, int]) -> float | None:
    """The standard error of the metric over the choice of examples, for the first candidate."""
    finished = [
        result for _, result in runs if result.status == "finished" and metric in result.metrics
    ]
    split, _, name = metric.partition("/")
    if finished and name in _SHARES:
        count = examples[split]
        # As by Agresti and Coull, so that a perfect score has an error too.
        share = (
            min(float(np.mean([each.metrics[metric] for each in finished])), 1) * count + 2
        ) / (count + 4)
        return math.sqrt(share * (1 - share) / (count + 4))
    stored = (
        RunFolder(each.path).read_if_any("evaluation").get("standard_errors", {})
        for each in finished
    )
    errors = [each[name] for each in stored if name in each]
    return float(np.mean(errors)) if errors else None


def _scope(about: Mapping[str, Any], metric: str, unit: str, runs: int, tuned: bool) -> str:
    settings = "these tuned settings" if tuned else "these settings, as given"
    over = f"over {runs} seeds on one split of this data"
    other = "other splits, other data"
    if unit == "fold":
        seeds = about["study"]["seeds"]
        over, other = (
            f"over {runs // seeds} folds of this data with {seeds} seeds each",
            "other data",
        )
    held = (
        ""
        if metric.startswith("test/")
        else " Without test scores, these are of the validation data, which flatters them."
    )
    return (
        f"This covers {settings}, {over}. It does not cover {other}, other models or other "
        f"training lengths.{held}"
    )


class _Words:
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
            by = (
                "by ranks, with diverged runs last"
                if pair.difference is None
                else f"by {rounded(pair.difference)}"
            )
            return f"{pair.ahead} is better than {behind}, {by}."
        more = (
            f"About {pair.needed:,} {self._unit}s would tell."
            if pair.needed
            else f"Not even {inference.MOST_SEEDS:,} {self._unit}s are likely to tell."
        )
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
        if winner:
            start = (
                f"{winner} is the best, on {self._metric}."
                if len(own) > 1
                else f"On {self._metric},"
            )
            return "better", f"{start} {self.pair(own[0])}"
        level = [pair for pair in own if pair.ahead != first]
        unsure = [pair for pair in level if pair.outcome != "equivalent"]
        beaten = [pair.second for pair in own if pair.ahead == first]
        said = [f"No single winner on {self._metric}.", *map(self.pair, (unsure or level)[:3])]
        said += [f"{first} is better than {', '.join(beaten)}."] if beaten else []
        return "cannot tell" if unsure else "equivalent", " ".join(said)
