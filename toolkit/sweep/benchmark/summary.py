"""The results of a benchmark, worked out from the summaries of its tasks."""

from collections.abc import Mapping

from toolkit.storage import Summary, SweepFolder, SweepRecord
from toolkit.sweep.benchmark.ranking import overall_of
from toolkit.sweep.results.summary import write_summary


def write_benchmark_results(folder: SweepFolder, tasks: Mapping[str, Summary]) -> Summary:
    """Write summary.json, trials.csv and report.html. Trials keep their numbers within a task."""
    from toolkit.sweep.report import write_benchmark_report

    write_summary(folder, summary := summarise_benchmark(folder, tasks))
    write_benchmark_report(folder, summary)
    return summary


def summarise_benchmark(folder: SweepFolder, tasks: Mapping[str, Summary]) -> Summary:
    """The summary of a benchmark, from those of its tasks."""
    record, first = folder.read(SweepRecord), next(iter(tasks.values()))
    verdicts = {name: each["verdict"] for name, each in tasks.items()}
    known = {name: verdict for name, verdict in verdicts.items() if verdict}
    winners = {each["winner"] for each in tasks.values()}
    return Summary(
        winner=winners.pop() if len(winners) == 1 else None,
        verdict=None,
        overall=overall_of(known, [*record.candidates]) if len(known) == len(tasks) else None,
        tasks=verdicts,
        kind=record.kind,
        name=record.name,
        command=record.command,
        metric="mean_rank",
        direction="min",
        versions=first["versions"],
        git=first["git"],
        machine=first["machine"],
        data_digests=[digest for each in tasks.values() for digest in each["data_digests"]],
        target_score=None,
        spaces=first["spaces"],
        best=None,
        best_overrides=None,
        warnings=[f"{name}: {x}" for name, each in tasks.items() for x in each["warnings"]],
        settings=[{"task": name, **x} for name, each in tasks.items() for x in each["settings"]],
        trials=[{"task": name, **x} for name, each in tasks.items() for x in each["trials"]],
    )
