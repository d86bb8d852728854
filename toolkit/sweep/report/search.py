"""The charts of a search: score against learning rate, and best score against trials."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toolkit.storage.sweep_records import SettingRow
from toolkit.sweep.override_lines import key_of
from toolkit.sweep.report.charts import Chart, Mark, Series, Shape, spread_out
from toolkit.sweep.report.scales import Scale, number_text, without_outliers
from toolkit.sweep.report.study import UNDONE, Study, name_of
from toolkit.sweep.search.space import RATE

_MOST_FAMILIES = 5
_MOST_MARKS = 400
_MOST_BUDGETS = 100


@dataclass(frozen=True)
class Attempt:
    """A setting that has ended. It has no score if a run of it diverged or failed."""

    setting: SettingRow
    rate: float
    score: float | None


@dataclass(frozen=True)
class RateChart:
    """The chart of score against learning rate, with the `shapes` that its marks use."""

    chart: Chart
    shapes: set[Shape]
    left_out: int


def expected_best(scores: Sequence[float]) -> list[float]:
    """For each n, the mean of the maximum over all subsets of n: unbiased for n fresh draws."""
    ordered, count = np.sort(scores), len(scores)
    ranks, at_most, means = np.arange(count + 1), np.ones(count + 1), []
    for drawn in range(count):
        # The chance that all the draws are among the lowest `ranks`.
        at_most *= np.maximum(ranks - drawn, 0) / (count - drawn)
        means.append(float(np.diff(at_most) @ ordered))
    return means


def by_budget(study: Study) -> Chart | None:
    attempts = _attempts(study)
    known = [study.sign * each.score for each in attempts if each.score is not None]
    worst, series = min(known, default=0.0), []
    for name, own in _by_candidate(study, attempts).items():
        splits: dict[int | None, list[float]] = {}
        for each in own:
            score = worst if each.score is None else study.sign * each.score
            splits.setdefault(each.setting.get("split"), []).append(score)
        # Each split has validation rows of its own, so it is their curves that are averaged.
        means = [*map(statistics.fmean, zip(*map(expected_best, splits.values()), strict=False))]
        if known and len(means) > 1:
            line = [(k + 1, study.sign * means[k]) for k in spread_out(len(means), _MOST_BUDGETS)]
            series.append(Series(name, study.colour(name) if name else "decided", line))
    if not series:
        return None
    x = Scale.from_zero((each.line[-1][0] for each in series), whole=True)
    later = (y for each in series for _, y in each.line[len(each.line) // 8 :])
    y = Scale.around(without_outliers(later, study.sign))
    return Chart("settings tried", f"best {study.labelled(study.metric)}", x, y, series)


def by_rate(study: Study) -> RateChart | None:
    attempts = _attempts(study)
    if len({each.rate for each in attempts}) < 2 or all(x.score is None for x in attempts):
        return None
    families = _families(study, [attempts[k] for k in spread_out(len(attempts), _MOST_MARKS)])
    drawn = [each for _, own in families.values() for each in own]
    x = Scale.around((each.rate for each in drawn), log=True)
    y = Scale.around(without_outliers((x.score for x in drawn if x.score is not None), study.sign))
    series = [
        Series(name, colour, _line(study, own), marks=[_mark(study, each, y) for each in own])
        for name, (colour, own) in families.items()
    ]
    return RateChart(
        Chart("learning rate", study.labelled(study.metric), x, y, series),
        {mark.shape for each in series for mark in each.marks},
        len(attempts) - len(drawn),
    )


def _attempts(study: Study) -> list[Attempt]:
    tried = (each for each in study.settings if each["stage"] != "confirm")
    return [_attempt(study, x) for x in tried if not x["others"].keys() & set(UNDONE)]


def _attempt(study: Study, setting: SettingRow) -> Attempt:
    """A setting's learning rate and mean score. A pruned run has the score that it reached."""
    runs = study.runs(setting)
    scored = (row["metrics"] for row in runs if row["status"] in ("finished", "pruned"))
    scores = [each[study.metric] for each in scored if study.metric in each]
    mean = statistics.fmean(scores) if len(scores) == len(runs) else None
    return Attempt(setting, runs[0]["lr"], mean)


def _by_candidate(study: Study, attempts: Sequence[Attempt]) -> dict[str, list[Attempt]]:
    names = dict.fromkeys(each["candidate"] for each in study.drawn)
    return {name: [x for x in attempts if x.setting["candidate"] == name] for name in names}


def _families(study: Study, attempts: Sequence[Attempt]) -> dict[str, tuple[str, list[Attempt]]]:
    """The attempts in series, each with a colour: by candidate, or by all but the learning rate."""
    if study.kind == "compare":
        return {x: (study.colour(x), own) for x, own in _by_candidate(study, attempts).items()}
    found: dict[str, list[Attempt]] = {}
    for each in attempts:
        words = each.setting["setting"].split(" ")
        name = " ".join(x for x in words if key_of(x) != RATE)
        found.setdefault(name, []).append(each)
    if len(found) > _MOST_FAMILIES:
        return {"": ("f0", list(attempts))}
    return {name: (f"f{number}", own) for number, (name, own) in enumerate(found.items())}


def _line(study: Study, family: Sequence[Attempt]) -> list[tuple[float, float]]:
    """The line through a series. Only a grid with one setting at each learning rate has one."""
    if study.kind != "sweep" or len({each.rate for each in family}) < len(family):
        return []
    return sorted((each.rate, each.score) for each in family if each.score is not None)


def _mark(study: Study, attempt: Attempt, y: Scale) -> Mark:
    name, others = attempt.setting["setting"] or name_of(attempt.setting), attempt.setting["others"]
    if attempt.score is None:
        worst = y.low if study.sign > 0 else y.high
        return Mark(attempt.rate, worst, "cross", f"{name}: {', '.join(others)}")
    title = f"{name}: {number_text(attempt.score)}"
    if attempt.score < y.low:
        return Mark(attempt.rate, y.low, "below", title)
    if attempt.score > y.high:
        return Mark(attempt.rate, y.high, "above", title)
    return Mark(attempt.rate, attempt.score, "ring" if "pruned" in others else "dot", title)
