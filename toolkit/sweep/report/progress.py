"""Curves of the leading settings, and how soon each reached a target."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import ROUND_FLOOR, Context

from toolkit.storage import SweepFolder
from toolkit.storage.sweep_records import SettingRow
from toolkit.sweep.report.charts import Chart, Forest, ForestRow, Series, extent
from toolkit.sweep.report.scales import Scale
from toolkit.sweep.report.study import Study, name_of, unfinished_notes
from toolkit.sweep.report.traces import Band, Trace, band_of, read_trace

_MOST_RUNS = 30
_REACHED_BY = 0.75
# The first steps are far worse than the rest, and would squeeze it into a corner.
_OPENING = 0.08


@dataclass
class SettingProgress:
    """The learning curves of one setting's runs, and when each run reached the target.

    `arrivals` has each run's step and seconds, or None if it never did. `unread` counts the
    finished runs that have no curve.
    """

    setting: SettingRow
    arrivals: list[tuple[float, float] | None] = field(default_factory=list)
    band: Band | None = None
    unread: int = 0


@dataclass(frozen=True)
class Progress:
    """The report's learning curves, and its chart of the time to a target, `race`.

    `never` names the settings that did not reach the target. `short` counts those that are not
    shown and fall short of it. `most_runs` is the limit on a setting's runs, if any exceeded it.
    """

    curves: list[Chart]
    target: float | None
    race: Forest
    never: list[str]
    short: int
    most_runs: int | None


def progress_of(study: Study, folder: SweepFolder) -> Progress:
    leaders, given = study.leaders(study.metric), study.summary["target_score"]
    target = usual_target(study, leaders) if given is None else given
    progresses = [_setting_progress(study, each, folder, target) for each in leaders]
    rest = study.contenders(study.metric)[len(leaders) :]
    rows = [_arrival(study, each) for each in progresses]
    return Progress(
        _curves(study, progresses[: len(study.drawn)], target),
        target,
        Forest("seconds of training", Scale.from_zero(extent(rows)), rows, len(rest)),
        [name_of(x.setting) for x in progresses if x.arrivals and not any(x.arrivals)],
        sum(_falls_short(study, each, target) for each in rest) if target is not None else 0,
        _MOST_RUNS if any(len(each["trials"]) > _MOST_RUNS for each in leaders) else None,
    )


def usual_target(study: Study, settings: Sequence[SettingRow]) -> float | None:
    """A round score that the median run reaches in three quarters of the settings."""
    scores = filter(None, (study.scores(each, study.metric) for each in settings))
    medians = sorted(statistics.median_low(study.sign * x for x in own) for own in scores)
    if not medians:
        return None
    level = medians[-math.ceil(_REACHED_BY * len(medians))]
    return study.sign * float(Context(3, ROUND_FLOOR).create_decimal(repr(level)))


def _falls_short(study: Study, setting: SettingRow, target: float) -> bool:
    return all(study.sign * x < study.sign * target for x in study.scores(setting, study.metric))


def _setting_progress(
    study: Study, setting: SettingRow, folder: SweepFolder, target: float | None
) -> SettingProgress:
    """Read the curves of a setting's runs. Only one journal is in memory at a time."""
    progress = SettingProgress(setting)
    traces: list[Trace] = []
    for row in study.runs(setting)[:_MOST_RUNS]:
        trace = read_trace(folder.run_of(row["trial"]), study.metric)
        arrival = trace.arrival(target, study.sign) if trace and target is not None else None
        is_finished = row["status"] == "finished"
        if trace or row["status"] == "diverged":
            progress.arrivals.append(arrival)
        if trace and (is_finished or not setting["n"]):
            traces.append(trace.thinned())
        progress.unread += is_finished and not trace
    progress.band = band_of(traces) if traces else None
    return progress


def _arrival(study: Study, progress: SettingProgress) -> ForestRow:
    """A setting's median time to the target. Runs that never reach it count as the slowest."""
    name, count = name_of(progress.setting), len(progress.arrivals)
    arrived = [each for each in progress.arrivals if each]
    if not arrived:
        notes = ["never reached it" if count else "no curve", *unfinished_notes(progress.setting)]
        return ForestRow(name, study.colour(name), None, note=" · ".join(notes))
    never = [math.inf] * (count - len(arrived))
    step, seconds = (statistics.median([*own, *never]) for own in zip(*arrived, strict=True))
    notes = [f"step {step:,.0f}"] if step < math.inf else []
    notes += [f"{len(arrived)} of {count} runs reached it"] if count > 1 else []
    return ForestRow(
        name,
        study.colour(name),
        seconds if seconds < math.inf else None,
        runs=[time for _, time in arrived] if count > 1 else [],
        note=" · ".join([*notes, *unfinished_notes(progress.setting)]),
    )


def _curves(
    study: Study, progresses: Sequence[SettingProgress], target: float | None
) -> list[Chart]:
    drawn = [(each, each.band) for each in progresses if each.band]
    if not drawn:
        return []
    sound = [band for progress, band in drawn if progress.setting["n"]] or [x for _, x in drawn]
    y = Scale.around(_in_view(sound, study.sign))
    level = target if target is not None and target in y else None
    charts = []
    for axis, label in (("steps", "step"), ("seconds", "seconds of training")):
        series = [_series(study, progress, band, axis) for progress, band in drawn]
        x = Scale.from_zero((each.line[-1][0] for each in series), whole=axis == "steps")
        charts.append(Chart(label, study.labelled(study.metric), x, y, series, level))
    return charts


def _in_view(bands: Sequence[Band], sign: int) -> list[float]:
    """The values that the y axis must cover: the best, the last, and most after the opening."""
    tops = [(x.high.max() if sign > 0 else x.low.min()) for x in bands]
    ends = [end for x in bands for end in (x.low[-1], x.high[-1])]
    lows = [min(sign * x.mean[x.steps > _OPENING * x.steps[-1]]) for x in bands]
    return [*map(float, tops + ends), float(sign * statistics.median_low(lows))]


def _series(study: Study, progress: SettingProgress, band: Band, axis: str) -> Series:
    name, x = name_of(progress.setting), getattr(band, axis).tolist()
    mean, low, high = (
        list(zip(x, each.tolist(), strict=True)) for each in (band.mean, band.low, band.high)
    )
    notes = unfinished_notes(progress.setting)
    notes += [f"{progress.unread} without a curve"] if progress.unread else []
    outline = low + high[::-1] if low != high else []
    return Series(name, study.colour(name), mean, outline, note=", ".join(notes))
