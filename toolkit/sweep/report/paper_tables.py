"""The results of a study as tables of plain text, for the terminal, the report and papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from toolkit.storage.sweep_records import Estimate, Overall, SettingRow, Summary, Verdict
from toolkit.sweep.benchmark.ranking import percent
from toolkit.sweep.compare.wording import bound, rounded
from toolkit.sweep.report.scales import number_text
from toolkit.sweep.results.summary import rankings_of

_ARROWS = {"max": "↑", "min": "↓"}


@dataclass(frozen=True)
class TextTable:
    """A table of text. `best` has the row and the column of each cell that is to stand out.

    The `note` goes below the table, and LaTeX refers to the table by its `label`.
    """

    caption: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]] = field(default_factory=set)
    note: str = ""
    label: str = ""


def tables_of(summary: Summary) -> list[TextTable]:
    """The tables that a paper would show of a study."""
    if overall := summary.get("overall"):
        tasks = summary["tasks"]
        return [overall_table(overall), score_table(overall, tasks), verdict_table(tasks)]
    if verdict := summary.get("verdict"):
        return [_candidate_table(verdict), _pair_table(verdict)]
    return [_ranking_table(*key, own) for key, own in rankings_of(summary).items()]


def overall_table(overall: Overall) -> TextTable:
    interval = f"{100 * overall['confidence']:g}% interval"
    header = ["candidate", "mean rank", "wins", "ties", "losses", "improvement", interval]
    rows = []
    for each in overall["candidates"]:
        mean, low, high = (each["improvement"][key] for key in ("mean", "low", "high"))
        against = [
            *map(str, (each["wins"], each["ties"], each["losses"])),
            "" if mean is None else percent(mean),
            "" if low is None or high is None else f"{percent(low)} to {percent(high)}",
        ]
        is_baseline = each["name"] == overall["baseline"]
        against = ["", "", "", "baseline", ""] if is_baseline else against
        rows.append([each["name"], f"{each['mean_rank']:.2f}", *against])
    return TextTable(overall["statement"], header, rows, note=overall["scope"], label="ranking")


def score_table(overall: Overall, tasks: Mapping[str, Verdict | None]) -> TextTable:
    """Each candidate's mean score on each task."""
    verdicts = {name: verdict for name, verdict in tasks.items() if verdict}
    header = ["candidate", *(f"{name} {_ARROWS[x['direction']]}" for name, x in verdicts.items())]
    by_metric: dict[str, list[str]] = {}
    for name, verdict in verdicts.items():
        by_metric.setdefault(verdict["metric"], []).append(name)
    rows, best = [], set()
    for place, each in enumerate(overall["candidates"]):
        scores = (verdict["standings"][each["name"]]["score"] for verdict in verdicts.values())
        rows.append([each["name"], *("diverged" if x is None else number_text(x) for x in scores)])
        best |= {(place, k) for k, name in enumerate(verdicts, 1) if each["gaps"][name] == 0}
    metrics = "; ".join(f"{metric} on {', '.join(names)}" for metric, names in by_metric.items())
    caption = f"The mean score of the confirming runs: {metrics}. The best mean is in bold."
    return TextTable(caption, header, rows, best, label="scores")


def verdict_table(tasks: Mapping[str, Verdict | None]) -> TextTable:
    rows = []
    for name, verdict in tasks.items():
        if not verdict or (regret := verdict["regret"]) is None:
            rows.append([name, "", "all diverged" if verdict else "no verdict yet", "", "", ""])
            continue
        state = "the best" if verdict["winner"] else "safe" if verdict["decided"] else "undecided"
        recommended, margin = str(verdict["recommended"]), f"{verdict['margin']:,.10g}"
        rows.append([name, verdict["metric"], recommended, bound(regret), margin, state])
    header = ["task", "metric", "recommended", "behind by at most", "margin", "decision"]
    return TextTable("The decision on each task by itself.", header, rows, label="decisions")


def _candidate_table(verdict: Verdict) -> TextTable:
    header = ["candidate", verdict["metric"], "behind by at most", "runs", "setting"]
    rows = [
        [
            each["name"],
            _estimate(each) or "diverged",
            "" if (regret := each.get("regret")) is None else bound(regret),
            str(each["n"]),
            " ".join(f"{key}={value}" for key, value in each["point"].items()) or "as given",
        ]
        for each in verdict["candidates"]
    ]
    means = f"Means are given with their {100 * verdict['confidence']:g}% intervals."
    note = f"{means} {verdict['scope']}"
    return TextTable(verdict["statement"], header, rows, note=note, label="candidates")


def _pair_table(verdict: Verdict) -> TextTable:
    first, rows = verdict["candidates"][0]["name"], []
    for pair in (each for each in verdict["pairs"] if each["first"] == first):
        ends = [
            rounded(pair[key]) for key in ("difference", "low", "high") if pair[key] is not None
        ]
        lead = [ends[0], f"{ends[1]} to {ends[2]}"] if ends else ["", ""]
        outcome = "worse" if pair["ahead"] == pair["second"] else pair["outcome"]
        rows.append([pair["second"], *lead, outcome])
    header = ["against", "lead", f"{100 * verdict['confidence']:g}% interval", "outcome"]
    caption = f"The lead of {first} in {verdict['metric']}, with simultaneous intervals."
    return TextTable(caption, header, rows, label="pairs")


def _ranking_table(data: str, metric: str, settings: Sequence[SettingRow]) -> TextTable:
    header = ["setting", metric, f"test/{metric.partition('/')[2]}", "runs"]
    rows = [
        [x["setting"] or "all", _estimate(x["val"]), _estimate(x["test"]), str(x["n"])]
        for x in settings
    ]
    caption = f"The settings{f' on {data}' * bool(data)}, best first, with 95% intervals of means."
    return TextTable(caption, header, rows)


def _estimate(estimate: Estimate) -> str:
    if (mean := estimate["mean"]) is None:
        return ""
    return number_text(mean) + (
        "" if (high := estimate["high"]) is None else f" ± {number_text(high - mean, 2)}"
    )
