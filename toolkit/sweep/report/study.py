"""A summary as the report looks at it: who leads, by which metric, and in which colour."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeAlias

from toolkit.sweep.summary import command_of

Row: TypeAlias = Mapping[str, Any]
Setting: TypeAlias = Mapping[str, Any]

UNDONE = ("pending", "running", "interrupted")

_MOST_SETTINGS = 10
_MOST_CURVES = 5
_COLOURS = 7


class Study:
    """Charts go by `metric`, which is that of the best setting. `sign` × it is better if higher."""

    def __init__(self, summary: Mapping[str, Any], about: Mapping[str, Any]) -> None:
        self.summary, self.about = summary, about
        self.kind: str = summary["kind"]
        self.verdict: Mapping[str, Any] | None = summary.get("verdict")
        self.trials: list[Row] = summary["trials"]
        self.best: Setting | None = next(
            (x for x in summary["settings"] if summary["best"] in x["trials"]), None
        )
        self.metric: str = (self.best or summary)["metric"]
        self.sign = self.sign_of(self.metric)
        self.settings: list[Setting] = self.settings_by(self.metric)
        self.metrics = list(dict.fromkeys(x["metric"] for x in summary["settings"]))
        self.statuses = Counter(row["status"] for row in self.trials)

    def settings_by(self, metric: str) -> list[Setting]:
        return [each for each in self.summary["settings"] if each["metric"] == metric]

    def contenders(self, metric: str) -> list[Setting]:
        """Best first. In a comparison, one for each candidate: the chosen, or the best so far."""
        if self.kind != "compare":
            return self.settings_by(metric)
        firsts: dict[str, Setting] = {}
        for each in self.settings_by(metric):
            firsts.setdefault(each["candidate"], each)
        ranked = [each["name"] for each in self.verdict["candidates"]] if self.verdict else firsts
        return [firsts[name] for name in ranked]

    def leaders(self, metric: str) -> list[Setting]:
        return self.contenders(metric)[: None if self.kind == "compare" else _MOST_SETTINGS]

    @property
    def drawn(self) -> list[Setting]:
        """As many of the leaders as one chart can tell apart."""
        return self.leaders(self.metric)[: _COLOURS if self.kind == "compare" else _MOST_CURVES]

    def colour(self, name: str) -> str:
        """A candidate or a leading setting has the same one in every chart."""
        return self._colours.get(name, "plain")

    @cached_property
    def _colours(self) -> dict[str, str]:
        names = map(name_of, self.drawn)
        return {name: f"c{number}" for number, name in enumerate(names)}

    def runs(self, setting: Setting) -> list[Row]:
        return [self.trials[number] for number in setting["trials"]]

    def scores(self, setting: Setting, metric: str) -> list[float]:
        """Of the runs that finished."""
        finished = (row["metrics"] for row in self.runs(setting) if row["status"] == "finished")
        return [each[metric] for each in finished if metric in each]

    def sign_of(self, metric: str) -> int:
        return 1 if self.about["directions"][metric.replace("test/", "val/", 1)] == "max" else -1

    def labelled(self, metric: str) -> str:
        return f"{metric} ({'higher' if self.sign_of(metric) > 0 else 'lower'} is better)"

    @property
    def is_undone(self) -> bool:
        return any(status in self.statuses for status in UNDONE)

    @property
    def rivals(self) -> int:
        """The other settings that the runs cannot tell from the best: their intervals meet."""
        if not self.best or self.best["val"]["low"] is None:
            return 0
        top, others = self.best["val"], (x["val"] for x in self.settings if x is not self.best)
        return sum(
            x["low"] is not None and x["low"] <= top["high"] and top["low"] <= x["high"]
            for x in others
        )

    def command(self, setting: Setting) -> str:
        return command_of(self.runs(setting)[0])


def name_of(setting: Setting) -> str:
    return str(setting["candidate"] or setting["setting"] or "the given settings")


def mishaps(setting: Setting) -> list[str]:
    return [f"{count} {status}" for status, count in setting["others"].items()]
