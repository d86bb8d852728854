"""A summary as the report looks at it: who leads, by which metric, and in which colour."""

from collections import Counter
from functools import cached_property

from toolkit.storage.sweep_records import SettingRow, Summary, SweepRecord, TrialRow, Verdict
from toolkit.sweep.results.summary import command_of, rankings_of

UNDONE = ("pending", "running", "interrupted")

MOST_SETTINGS = 10
_MOST_CURVES = 5
COLOURS = 7


class Study:
    """A sweep's summary and record, with what the report's charts need of them.

    Charts use `metric`, which is that of the best setting. `sign` is 1 if higher is better, or -1.
    """

    def __init__(self, summary: Summary, record: SweepRecord) -> None:
        self.summary, self.record = summary, record
        self.kind: str = summary["kind"]
        self.verdict: Verdict | None = summary.get("verdict")
        self.trials: list[TrialRow] = summary["trials"]
        self.best = next((x for x in summary["settings"] if summary["best"] in x["trials"]), None)
        self.metric: str = (self.best or summary)["metric"]
        self.sign = self.sign_of(self.metric)
        self.settings: list[SettingRow] = self.settings_by(self.metric)
        self.metrics = list(dict.fromkeys(x["metric"] for x in summary["settings"]))
        self.data_sets = list(dict.fromkeys(x["data"] for x in summary["settings"] if "data" in x))
        self.statuses = Counter(row["status"] for row in self.trials)

    def settings_by(self, metric: str) -> list[SettingRow]:
        """The settings that go by a metric, on the data set of the best one."""
        first = self.best or next(iter(self.summary["settings"]), None)
        return rankings_of(self.summary).get((first.get("data", "") if first else "", metric), [])

    def contenders(self, metric: str) -> list[SettingRow]:
        """The settings, best first. A comparison has one for each candidate."""
        if self.kind != "compare":
            return self.settings_by(metric)
        firsts: dict[str, SettingRow] = {}
        for each in self.settings_by(metric):
            firsts.setdefault(each["candidate"], each)
        ranked = [each["name"] for each in self.verdict["candidates"]] if self.verdict else firsts
        return [firsts[name] for name in ranked]

    def leaders(self, metric: str) -> list[SettingRow]:
        return self.contenders(metric)[: None if self.kind == "compare" else MOST_SETTINGS]

    @property
    def drawn(self) -> list[SettingRow]:
        """As many of the leaders as one chart can tell apart."""
        return self.leaders(self.metric)[: COLOURS if self.kind == "compare" else _MOST_CURVES]

    def colour(self, name: str) -> str:
        """The colour of a candidate or a leading setting, which is the same in every chart."""
        return self._colours.get(name, "plain")

    @cached_property
    def _colours(self) -> dict[str, str]:
        names = map(name_of, self.drawn)
        return {name: f"c{number}" for number, name in enumerate(names)}

    def runs(self, setting: SettingRow) -> list[TrialRow]:
        return [self.trials[number] for number in setting["trials"]]

    def scores(self, setting: SettingRow, metric: str) -> list[float]:
        """The metric's value in each of a setting's runs that finished."""
        finished = (row["metrics"] for row in self.runs(setting) if row["status"] == "finished")
        return [each[metric] for each in finished if metric in each]

    def sign_of(self, metric: str) -> int:
        stored = self.record.directions.get(metric.replace("test/", "val/", 1))
        return 1 if (stored or (self.verdict and self.verdict["direction"])) == "max" else -1

    def labelled(self, metric: str) -> str:
        return f"{metric} ({'higher' if self.sign_of(metric) > 0 else 'lower'} is better)"

    @property
    def is_undone(self) -> bool:
        return any(status in self.statuses for status in UNDONE)

    @property
    def rivals(self) -> int:
        """The number of other settings that cannot be told from the best: their intervals meet."""
        spans = {
            place: (low, high)
            for place, x in enumerate(self.settings)
            if (low := x["val"]["low"]) is not None and (high := x["val"]["high"]) is not None
        }
        top = spans.pop(self.settings.index(self.best), None) if self.best else None
        return sum(low <= top[1] and top[0] <= high for low, high in spans.values()) if top else 0

    def command(self, setting: SettingRow) -> str:
        return command_of(self.runs(setting)[0], self.record)


def name_of(setting: SettingRow) -> str:
    return str(setting["candidate"] or setting["setting"] or "the given settings")


def unfinished_notes(setting: SettingRow) -> list[str]:
    return [f"{count} {status}" for status, count in setting["others"].items()]
