"""summary.json and trials.csv, worked out from a sweep's folder alone."""

import math
import re
import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from toolkit.storage import Result, SweepFolder
from toolkit.storage.spreadsheets import as_csv
from toolkit.storage.sweep_records import (
    ComparisonState,
    Estimate,
    SettingRow,
    Summary,
    SweepRecord,
    Trial,
    TrialRow,
    Verdict,
)
from toolkit.sweep.compare.verdict import confirming_runs, point_of, verdict_of
from toolkit.sweep.compare.version_0_1 import verdict as version_0_1
from toolkit.sweep.results.cautions import warnings_of
from toolkit.sweep.results.scores import Runs, by_setting, cause_of, result_of, score
from toolkit.sweep.statistics import mean_and_interval
from toolkit.sweep.trials import RELATIVE_METRICS
from toolkit.system.files import write_atomically


def summarise(folder: SweepFolder, judged: Mapping[str, Any] | None = None) -> Summary:
    """The summary of a sweep. It holds no times, so a resumed sweep has that of an unbroken one.

    `judged` has the study settings by which to judge a comparison, in place of its own.
    """
    record, trials = folder.read(SweepRecord), folder.read_trials()
    runs = [(trial, result_of(folder, trial)) for trial in trials]
    state, verdict = folder.read_if_any(ComparisonState) or ComparisonState(), None
    if record.comparison:
        changed = {key: x for key, x in (judged or {}).items() if x != getattr(record.study, key)}
        judging = replace(record, study=replace(record.study, **changed))
        afterwards = [f"study.{key}" for key in changed if key != "baseline"]
        verdict = verdict_of(judging, state, runs, afterwards)
    elif record.kind == "compare":
        verdict = version_0_1.verdict_of(record, runs)
    counted = _counted(record, state, runs, verdict)
    settings = _settings(record, runs, counted)
    best = _best(record, settings, runs, verdict)
    warnings = warnings_of(record, state, runs, [*chain(*counted)], best, verdict)
    summary = Summary(
        kind=record.kind,
        name=record.name,
        command=record.command,
        metric=record.metric,
        direction=record.direction,
        versions=record.versions,
        git=asdict(record.git) if record.git else None,
        machine=record.machine,
        data_digests=list(dict.fromkeys(trial.data_digest for trial in trials)),
        target_score=record.study.target_score,
        spaces=record.spaces,
        best=best.number if best else None,
        best_overrides=best.overrides if best else None,
        warnings=warnings,
        settings=settings,
        trials=[_row(trial, result) for trial, result in runs],
    )
    if baselines := _baselines(runs):
        summary["baselines"] = baselines
    if record.kind == "compare":
        return {"winner": verdict["winner"] if verdict else None, "verdict": verdict, **summary}
    return summary


def write_summary(folder: SweepFolder, summary: Summary) -> None:
    """Write summary.json and trials.csv."""
    folder.write_summary(summary)
    rows = [flat_row(row) for row in summary["trials"]]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name) for name in columns] for row in rows]
    write_atomically(folder.path / "trials.csv", as_csv([columns, *cells]))


def rankings_of(summary: Summary) -> dict[tuple[str, str], list[SettingRow]]:
    """The settings that can be ranked together, by their data set and their metric."""
    rankings: dict[tuple[str, str], list[SettingRow]] = {}
    for each in summary["settings"]:
        rankings.setdefault((each.get("data", ""), each["metric"]), []).append(each)
    return rankings


def baseline_rows(summary: Summary) -> tuple[list[str], dict[str, list[float]]]:
    """The sweep's metric on each split that the baselines have it for, and their values."""
    if (verdict := summary.get("verdict")) and verdict.get("baselines"):
        return [verdict["metric"]], {name: [x["mean"]] for name, x in verdict["baselines"].items()}
    baselines, name = summary.get("baselines", {}), summary["metric"].partition("/")[2]
    usual = next((key for key in baselines.get("trees", ())), "").partition("/")[2]
    name = usual if name == "loss" else name  # The run's loss is not theirs.
    wanted = (f"val/{name}", f"test/{name}")
    metrics = [key for key in wanted if baselines and all(key in x for x in baselines.values())]
    return metrics, {
        model: [own[key] for key in metrics] for model, own in baselines.items() if metrics
    }


def _baselines(runs: Runs) -> dict[str, dict[str, float]]:
    """The mean over the splits of each baseline's metrics, if all are of one data set."""
    scored = [(trial, result.baselines) for trial, result in runs if result.baselines]
    sources = {
        (trial.config["data"]["_target_"], str(trial.config["data"].get("path")))
        for trial, _ in scored
    }
    found = list({trial.data_digest: own for trial, own in reversed(scored)}.values())
    if len(sources) != 1 or scored[0][0].data is not None:
        return {}
    return {
        name: {
            key: statistics.fmean(x[name][key] for x in found if key in x[name]) for key in metrics
        }
        for name, metrics in found[-1].items()
    }


def command_of(row: TrialRow, record: SweepRecord) -> str:
    """The command that trains a trial's setting once more, with the study's own seed and split."""
    repeated = {x.partition("=")[0] for x in row["repeat"].split()}
    own = [x for x in row["overrides"] if x not in row["repeat"].split()]
    own += [x for x in record.fixed if x.partition("=")[0] in repeated]
    # A trial's number is refused unless some setting refers to it.
    kept = [x for x in own if not x.startswith("tracking.") or "job.num" in x]
    kept += ["--config-dir", record.config_dir] if record.config_dir else []
    if primary := re.search(r" --config-name ([\w./-]+)$", record.command):
        kept += ["--config-name", primary[1]]
    return shlex.join(["toolkit", *kept])


def _row(trial: Trial, result: Result) -> TrialRow:
    row: TrialRow = {
        "trial": trial.number,
        "stage": trial.stage,
        "candidate": trial.candidate,
        "setting": trial.setting,
        "repeat": trial.repeat,
        "status": result.status,
        "steps": result.steps,
        "best_step": result.best_step,
        "lr": trial.lr,
        "weights_sha256": result.weights_sha256,
        "error": cause_of(result) if result.status == "failed" else None,
        "overrides": trial.overrides,
        "metrics": result.metrics,
    }
    if trial.split is not None:
        row["split"] = trial.split
    if trial.subdir:
        row["subdir"] = trial.subdir
    return row


def flat_row(row: TrialRow) -> dict[str, Any]:
    """A trial as a row of trials.csv."""
    pairs = (text.partition("=") for text in row["overrides"])
    own = {name: x for name, x in row.items() if name not in ("overrides", "metrics", "lr")}
    return own | {key: value for key, _, value in pairs} | dict(row["metrics"])


def _counted(
    record: SweepRecord, state: ComparisonState, runs: Runs, verdict: Verdict | None
) -> list[Runs]:
    """The runs that decide, by candidate. One with the candidate's central setting comes first."""
    if not (verdict and record.comparison):
        return []
    confirming = confirming_runs(record, state, runs)
    return [
        sorted(
            chain(*confirming[x["name"]]), key=lambda run: point_of(run[0], record) != x["point"]
        )
        for x in verdict["candidates"]
    ]


def _settings(record: SweepRecord, runs: Runs, counted: Sequence[Runs]) -> list[SettingRow]:
    """A row for each setting, over its seeds and folds. Best first in each stage and metric.

    A comparison begins with a row for each candidate's `counted` runs, and has its other settings
    apart for each split. A grid ranks each data set's settings apart.
    """
    entries, taken = [_setting(record, x) for x in counted], {x.number for x, _ in chain(*counted)}
    for stage in ("confirm", "tune", "grid"):
        own = [each for each in runs if each[0].stage == stage and each[0].number not in taken]
        one_loss = len({trial.loss_digest for trial, _ in own}) == 1
        ranked = sorted(by_setting(own), key=lambda group: _rank(record, group, one_loss))
        data_sets = list(dict.fromkeys(trial.data for trial, _ in own))
        for group in sorted(ranked, key=lambda group: data_sets.index(group[0][0].data)):
            entries.append(_setting(record, group))
            if (split := group[0][0].split) is not None:
                entries[-1]["split"] = split
            if (data := group[0][0].data) is not None:
                entries[-1]["data"] = data
    return entries


def _metric(record: SweepRecord, trial: Trial) -> str:
    """The metric that ranks a trial. Trials of different tasks cannot share one."""
    shared = record.metric
    own, common = (each.partition("/")[2] for each in (trial.monitor, shared))
    if record.one_task and own in RELATIVE_METRICS and common not in RELATIVE_METRICS:
        return shared
    return trial.monitor


def _rank(record: SweepRecord, group: Runs, one_loss: bool) -> tuple[Any, ...]:
    """The sort key of a setting. Lower is better."""
    metric, finished = _metric(record, group[0][0]), [x for _, x in group if x.status == "finished"]
    diverged = sum(result.status == "diverged" for _, result in group) / len(group)
    mean = score(finished, metric, record.directions[metric]) if finished else -math.inf
    loss = score(finished, "val/loss", "min") if finished and one_loss else 0.0
    pruned = any(result.status == "pruned" for _, result in group)
    untried = not (finished or diverged or pruned)
    is_other = metric != record.metric
    return is_other, metric, untried, diverged, pruned or not finished, -mean, -loss


def _setting(record: SweepRecord, group: Runs) -> SettingRow:
    trial, statuses = group[0][0], [result.status for _, result in group]
    metric, finished = _metric(record, trial), [x for _, x in group if x.status == "finished"]

    def estimate(name: str) -> Estimate:
        return mean_and_interval([each.metrics[name] for each in finished if name in each.metrics])

    return {
        "setting": trial.setting,
        "stage": trial.stage,
        "candidate": trial.candidate,
        "trials": [each.number for each, _ in group],
        "n": len(finished),
        "others": {x: statuses.count(x) for x in dict.fromkeys(statuses) if x != "finished"},
        "metric": metric,
        "val": estimate(metric),
        "test": estimate(f"test/{metric.partition('/')[2]}"),
    }


def _best(
    record: SweepRecord, settings: Sequence[SettingRow], runs: Runs, verdict: Verdict | None
) -> Trial | None:
    """The best run of the best setting, by validation. In a comparison, of the first candidate."""
    first = verdict and (verdict["winner"] or verdict["candidates"][0]["name"])
    top = next((x for x in settings if x["n"] and (not first or x["candidate"] == first)), None)
    if top is None:
        return None
    direction = record.directions[top["metric"]]
    own: Runs = [runs[k] for k in top["trials"] if runs[k][1].status == "finished"]
    own = [each for each in own if each[0].setting == top["setting"]] or own
    return max(own, key=lambda x: score([x[1]], top["metric"], direction))[0]
