"""The warnings of a summary: what may have kept a study from finding the best."""

from collections import Counter
from contextlib import suppress

from toolkit.errors import DamagedFileError
from toolkit.settings import seconds_of
from toolkit.storage import Result, RunFolder
from toolkit.storage.sweep_records import ComparisonState, SweepRecord, Trial, Verdict
from toolkit.sweep.compare.analysis.factors import interaction_warnings
from toolkit.sweep.compare.metrics import TO_TARGET
from toolkit.sweep.compare.version_0_1.verdict import small_differences
from toolkit.sweep.results.scores import Runs
from toolkit.sweep.results.timing import seconds_trained
from toolkit.sweep.search.space import EDGE, Interval, Point, edge_warning, space_from_json

_MOST_OF_THE_TIME = 0.7


def warnings_of(
    record: SweepRecord,
    state: ComparisonState,
    runs: Runs,
    counted: Runs,
    best: Trial | None,
    verdict: Verdict | None,
) -> list[str]:
    """The warnings of a study. `counted` are those of its runs that decide a comparison."""
    if not verdict:
        edges = _edges(record, "", best.point) if best and record.kind == "tune" else []
        doubted = (result.warnings for trial, result in runs if trial is best)
        return edges + [f"the best trial: {warning}" for own in doubted for warning in own]
    unequal = _untuned(record) + _short_of_tuning(runs) + _level_with_constant(counted)
    if not record.comparison:
        edges = [
            x for each in verdict["candidates"] for x in _edges(record, each["name"], each["point"])
        ]
        return edges + small_differences(verdict) + unequal
    found = interaction_warnings(verdict["factors"]) + state.edges + unequal
    if 0 < state.trials < record.study.trials:
        found.append(
            f"the budget had time for {state.trials} of the {record.study.trials} settings for "
            "each candidate and split. Resume with a study.budget to try the rest."
        )
    is_other = "study.metric" in verdict["chosen_afterwards"]
    if record.study.metric in TO_TARGET and verdict["metric"] not in TO_TARGET and not is_other:
        found.append(f"no run reached trainer.target, so this goes by {verdict['metric']}.")
    steps = {x for each in verdict["candidates"] for x in each["scores"]}
    if verdict["metric"] == TO_TARGET[0] and len(steps) == 1:
        found.append(
            "every run reached trainer.target at the same validation. Lower trainer.eval_every, or "
            "set a harder target."
        )
    return found + _short_of_time(runs)


def _untuned(record: SweepRecord) -> list[str]:
    spaces = record.spaces
    return [
        f"{name} has no range to search, so it ran as given while the others were tuned. Give it "
        "one, as in 'optimizer.lr=tag(log,interval(1e-4,1))'."
        for name, space in spaces.items()
        if not space and any(spaces.values())
    ]


def _level_with_constant(counted: Runs) -> list[str]:
    confirming = [(trial.candidate, result) for trial, result in counted]
    counts = Counter(name for name, _ in confirming)
    return [
        f"{name} is no better than a constant in {count} of its {counts[name]} confirming runs."
        for name, count in Counter(name for name, result in confirming if result.warnings).items()
    ]


def _short_of_tuning(runs: Runs) -> list[str]:
    """A warning for each candidate with failed tuning trials."""
    failed = Counter(x.candidate for x, result in runs if result.status == "failed")
    return [
        f"{name}: {count} of its tuning trials failed, so it had fewer settings to choose from."
        for name, count in failed.items()
    ]


def _short_of_time(runs: Runs) -> list[str]:
    """A warning for each candidate whose steps ran out before `trainer.max_time` did."""
    firsts = {trial.candidate: trial for trial, _ in runs}
    limited = {name for name, trial in firsts.items() if trial.config["trainer"]["max_time"]}
    timed = [x for x in runs if x[0].stage == "confirm" and x[0].candidate in limited]
    early = {
        trial.candidate: None
        for trial, result in timed
        if result.status == "finished" and not _used_its_time(trial, result)
    }
    return [
        f"{name} ended before trainer.max_time, so it had less time than that. Raise "
        "trainer.epochs or trainer.steps."
        for name in early
    ]


def _used_its_time(trial: Trial, result: Result) -> bool:
    with suppress(DamagedFileError):
        limit = seconds_of(trial.config["trainer"]["max_time"])
        return seconds_trained(RunFolder(result.path)) > _MOST_OF_THE_TIME * limit
    return True


def _edges(record: SweepRecord, name: str, point: Point) -> list[str]:
    """A warning for each chosen value that is at the edge of its range."""
    return [
        f"{name + ': ' if name else ''}{edge_warning(key, point[key], each)}"
        for key, each in space_from_json(record.spaces[name]).items()
        if isinstance(each, Interval)
        and key in point
        and (not EDGE < each.share_of(point[key]) < 1 - EDGE or point[key] in each.extremes)
    ]
