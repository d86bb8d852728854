"""The metrics that can decide a comparison, and the margin that each has by default."""

import re
from collections.abc import Iterable

from toolkit.storage import Result, SweepRecord

TO_TARGET = ("steps_to_target", "time_to_target")
"""The steps and the seconds that a run takes to reach `trainer.target`. Lower is better."""

_COUNTED = (
    *("accuracy", "balanced_accuracy", "macro_f1", "precision", "recall", "mcc", "top_k"),
    *("exact_match", "cer", "coverage"),
)
_OUT_OF_ONE = ("auc", "average_precision", "r2")
_SHARE_MARGIN, _RELATIVE_MARGIN, _MARGIN_TO_TARGET = 0.005, 0.01, 0.05


def is_counted(metric: str) -> bool:
    """Whether a metric is made of counts of rows, as accuracy is, and so moves in steps."""
    name = metric.rpartition("/")[2]
    return name in _COUNTED or bool(re.fullmatch(r"top_?\d+", name))


def usual_margin(metric: str, best: float) -> float:
    """The default margin, within which a difference is a tie, given the best candidate's mean."""
    if is_counted(metric) or metric.rpartition("/")[2] in _OUT_OF_ONE:
        return _SHARE_MARGIN
    share = _MARGIN_TO_TARGET if metric in TO_TARGET else _RELATIVE_MARGIN
    return float(f"{share * abs(best):.2g}")


def held_out_metric(record: SweepRecord, confirming: Iterable[Result]) -> str:
    """The study's metric on the test split if every finished run has it, and else on validation."""
    tested = record.metric.replace("val/", "test/")
    has_all = all(tested in x.metrics for x in confirming if x.status == "finished")
    return tested if record.examples["test"] and has_all else record.metric
