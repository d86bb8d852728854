"""The charts of a benchmark: mean ranks, improvements over the baseline, performance profiles."""

import statistics
from typing import NamedTuple

from toolkit.storage.sweep_records import Overall, OverallRow
from toolkit.sweep.report.charts import Chart, Forest, ForestRow, Series, extent
from toolkit.sweep.report.scales import Scale
from toolkit.sweep.report.study import COLOURS

# The profiles leave out gaps of over twice the one that this share of all results are within.
_PROFILED = 0.9


class BenchmarkCharts(NamedTuple):
    """The charts of an overall ranking. Small dots are single tasks."""

    ranks: Forest
    improvements: Forest
    profiles: Chart


def charts_of(overall: Overall) -> BenchmarkCharts:
    rows, baseline = overall["candidates"], overall["baseline"]
    drawn = {row["name"] for row in rows[: COLOURS - 1]} | {baseline}
    drawn |= {row["name"] for row in rows[: COLOURS * (len(drawn) < COLOURS)]}
    coloured = [row for row in rows if row["name"] in drawn]
    colours = {row["name"]: f"c{number}" for number, row in enumerate(coloured)}
    ranks = [
        ForestRow(
            x["name"], colours.get(x["name"], "plain"), x["mean_rank"], runs=[*x["ranks"].values()]
        )
        for x in rows
    ]
    gains = [
        _improvement(x, colours.get(x["name"], "plain")) for x in rows if x["name"] != baseline
    ]
    gaps = sorted(100 * x for row in rows for x in row["gaps"].values() if x) or [1.0]
    widest = (
        gaps[0]
        if len(gaps) < 2
        else statistics.quantiles(gaps, n=100, method="inclusive")[round(100 * _PROFILED) - 1]
    )
    across = Scale.from_zero([max(gap for gap in gaps if gap <= 2 * widest), widest])
    profiles = [Series(x["name"], colours[x["name"]], _steps(x, across.high)) for x in coloured]
    return BenchmarkCharts(
        Forest("mean rank (lower is better)", Scale(0.5, len(rows) + 0.5, whole=True), ranks),
        Forest(
            f"improvement over {baseline} (%)", Scale.around([0, *extent(gains)], log=False), gains
        ),
        Chart(
            "behind the task's best by at most (%)",
            "share of tasks",
            across,
            Scale(0, 1.02),
            profiles,
        ),
    )


def _improvement(row: OverallRow, colour: str) -> ForestRow:
    ends = (row["improvement"][key] for key in ("mean", "low", "high"))
    mean, low, high = (None if x is None else 100 * x for x in ends)
    tasks = [100 * x for x in row["improvements"].values() if x is not None]
    note = f"wins {row['wins']}, ties {row['ties']}, loses {row['losses']}"
    return ForestRow(row["name"], colour, mean, low, high, tasks, note)


def _steps(row: OverallRow, end: float) -> list[tuple[float, float]]:
    """The profile as a line of steps, in per cent, from 0 to `end`."""
    line = [(0.0, 0.0)]
    for gap, share in row["profile"]:
        line += [(100 * gap, line[-1][1]), (100 * gap, share)] if 100 * gap <= end else []
    return [*line, (end, line[-1][1])]
