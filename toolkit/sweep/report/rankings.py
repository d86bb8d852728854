"""Who is ahead: scores with their intervals, and the differences between candidates."""

from collections.abc import Mapping
from typing import Any

from toolkit.storage.sweep_records import SettingRow
from toolkit.sweep.compare.wording import bound
from toolkit.sweep.report.charts import Forest, ForestRow, extent, spread_out
from toolkit.sweep.report.scales import Scale, number_text, without_outliers
from toolkit.sweep.report.study import MOST_SETTINGS, Study, name_of, unfinished_notes
from toolkit.sweep.results.summary import rankings_of

_MOST_PAIRS = 45
_MOST_DOTS = 50


def rankings(study: Study) -> list[Forest]:
    """The forest plots of the scores: one for each data set and metric."""
    if study.verdict:
        return [_candidates(study, study.verdict)]
    if study.kind == "compare":
        return [_settings(study, "", metric, study.contenders(metric)) for metric in study.metrics]
    return [_settings(study, *key, own) for key, own in rankings_of(study.summary).items()]


def differences(study: Study) -> Forest | None:
    """The forest plot of a comparison's paired differences."""
    if not study.verdict:
        return None
    pairs, margin = study.verdict["pairs"], study.verdict["margin"]
    rows = [_difference(pair) for pair in pairs[:_MOST_PAIRS]]
    scale = Scale.around([*extent(rows), -margin, margin], log=False)
    label = f"lead of the first, in {study.verdict['metric']}"
    return Forest(label, scale, rows, len(pairs) - len(rows), margin)


def against_baselines(study: Study) -> Forest | None:
    """The recommended candidate's lead over each baseline."""
    if not (study.verdict and study.verdict.get("baselines")):
        return None
    verdict, margin = study.verdict, study.verdict["margin"]
    rows = [
        ForestRow(
            name,
            "plain" if each["outcome"] == "cannot tell" else "decided",
            each["difference"],
            each["low"],
            each["high"],
            note=f"scores {number_text(each['mean'])}",
        )
        for name, each in reversed(verdict["baselines"].items())
    ]
    scale = Scale.around([*extent(rows), -margin, margin], log=False)
    return Forest(
        f"lead of {verdict['recommended']}, in {verdict['metric']}", scale, rows, 0, margin
    )


def _candidates(study: Study, verdict: Mapping[str, Any]) -> Forest:
    metric, settings = verdict["metric"], study.leaders(study.metric)
    rows = [
        _row(study, setting, estimate, metric)
        for setting, estimate in zip(settings, verdict["candidates"], strict=True)
    ]
    return Forest(study.labelled(metric), Scale.around(extent(rows)), rows)


def _settings(study: Study, data: str, metric: str, settings: list[SettingRow]) -> Forest:
    shown = settings[: None if study.kind == "compare" else MOST_SETTINGS]
    rows = [_row(study, each, each["val"], metric) for each in shown]
    near = without_outliers((x.value for x in rows if x.value is not None), study.sign_of(metric))
    scale = Scale.around(extent(row for row in rows if row.value in near))
    label = study.labelled(metric) + f" on {data}" * bool(data)
    return Forest(label, scale, rows, len(settings) - len(rows))


def _row(study: Study, setting: SettingRow, estimate: Mapping[str, Any], metric: str) -> ForestRow:
    name, scores = name_of(setting), sorted(estimate.get("scores") or study.scores(setting, metric))
    regret = estimate.get("regret")
    tuned = setting["setting"].removeprefix(name).strip()
    test = None if study.verdict else setting["test"]["mean"]
    notes = [
        tuned,
        f"at most {bound(regret)} behind the best" if regret else "",
        f"{len(scores)} runs" if len(scores) > 1 and not study.verdict else "",
        "" if test is None else f"{number_text(test)} on the test split",
        *unfinished_notes(setting),
    ]
    return ForestRow(
        name,
        study.colour(name),
        estimate["mean"],
        estimate["low"],
        estimate["high"],
        [scores[k] for k in spread_out(len(scores), _MOST_DOTS)] if len(scores) > 1 else [],
        " · ".join(filter(None, notes)),
    )


def _difference(pair: Mapping[str, Any]) -> ForestRow:
    wins = f"{pair['wins']:.0%} ({pair['wins_low']:.0%} to {pair['wins_high']:.0%})"
    return ForestRow(
        f"{pair['first']} against {pair['second']}",
        "plain" if pair["outcome"] == "cannot tell" else "decided",
        pair["difference"],
        pair["low"],
        pair["high"],
        note=f"{pair['statement']} Chance that the first wins a paired run: {wins}.",
    )
