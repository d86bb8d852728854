"""Sweep folders with made-up results, and a reader for their reports."""

import json
import re
from html.parser import HTMLParser

from tests.storage.examples import run_record, sweep_record
from toolkit.config.schema import StudySettings
from toolkit.storage.folders import RunFolder, SweepFolder
from toolkit.storage.records import Result
from toolkit.storage.sweep_records import Trial
from toolkit.sweep.execution import write_results
from toolkit.sweep.report import progress
from toolkit.sweep.report.study import Study


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._texts = [], [], []
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self._texts.append(text)


class Sweep:
    """A folder made by hand. A run is validated every 10 steps, which take a second."""

    def __init__(self, path):
        self.folder, self._trials = SweepFolder(path), []

    def add(self, setting, values, status="finished", metric="val/accuracy", lr=0.1, **more):
        number, stage, repeat = len(self._trials), more.pop("stage", "grid"), more.pop("repeat", "")
        overrides = [*re.split(" (?=optimizer.lr=)", setting), *repeat.split()]
        self._trials.append(
            Trial(
                number, stage, overrides, "", "", "d1ge57", metric, "", lr, setting, repeat, **more
            )
        )
        if status == "pending":
            return
        run = RunFolder(self.folder.path / str(number))
        run.write(run_record(started=100.0))
        lines = (
            {"format": 1, "step": 10 * k, "time": 100.0 + k, metric: x}
            for k, x in enumerate(values, 1)
        )
        run.journal.write_text("".join(json.dumps(line) + "\n" for line in lines))
        best = {metric: (max if "accuracy" in metric else min)(values)} if values else {}
        run.write_result(Result(run.path, status, 10 * len(values), metrics=best))

    def confirm(self, name, scores, **more):
        for seed, x in enumerate(scores):
            values, status = ([], "diverged") if x is None else ([x], "finished")
            about = {"stage": "confirm", "candidate": name, "repeat": f"seed={seed}"}
            self.add(name, values, **{"status": status} | about | more)

    def conclude(self, kind="sweep", target=None, command="toolkit -m"):
        names = dict.fromkeys(each.candidate for each in self._trials)
        record = sweep_record(
            kind=kind,
            name=command,
            command=command,
            metric=self._trials[0].monitor,
            study=StudySettings(target_score=target, seeds=3),
            candidates={name: [name] for name in names},
            spaces={name: {} for name in names},
        )
        self.folder.write(record)
        self.folder.write_trials(self._trials, 0)
        self.study = Study(write_results(self.folder), record)
        self.html = (self.folder.path / "report.html").read_text("utf-8")
        assert not re.search(r"\b(nan|inf|None)\b", self.html)
        return Page(self.html)

    @property
    def progress(self):
        return progress.progress_of(self.study, self.folder)
