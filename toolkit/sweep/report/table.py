"""The report's table of all trials, with a column for each key in which they differ."""

from dataclasses import dataclass

from toolkit.storage.sweep_records import TrialRow
from toolkit.sweep.override_lines import key_and_text
from toolkit.sweep.report.study import Study
from toolkit.sweep.request import REPLICATES


@dataclass(frozen=True)
class Table:
    """The report's table of trials. Each row comes with its values of the `keys`."""

    keys: list[str]
    metrics: list[str]
    rows: list[tuple[TrialRow, list[str]]]


def table_of(study: Study) -> Table:
    rows = [row for setting in study.summary["settings"] for row in study.runs(setting)]
    given = [dict(map(key_and_text, row["overrides"])) for row in rows]
    named = dict.fromkeys(key for own in given for key in own)
    varied = (key for key in named if len({own.get(key) for own in given}) > 1)
    keys = sorted(varied, key=lambda key: key in REPLICATES)
    tested = (f"test/{metric.partition('/')[2]}" for metric in study.metrics)
    wanted = dict.fromkeys([*study.metrics, *tested, "val/loss", "train/loss"])
    metrics = [name for name in wanted if any(name in row["metrics"] for row in rows)]
    values = ([own.get(key, "") for key in keys] for own in given)
    return Table(keys, metrics, list(zip(rows, values, strict=True)))
