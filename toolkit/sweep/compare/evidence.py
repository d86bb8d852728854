"""Reading a comparison's evidence from what its confirming runs have stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.build.sections.scoring import build_scorer
from toolkit.config.schema import TrainerSettings
from toolkit.data.splits import BLOCKS
from toolkit.errors import DamagedFileError, UserError
from toolkit.scoring.heads import baseline_head
from toolkit.scoring.jackknife import influences
from toolkit.scoring.scorer import Scorer
from toolkit.storage import Result, RunFolder, SweepRecord, Trial
from toolkit.storage.folders import sweep_around
from toolkit.storage.held_out import OWN, HeldOut
from toolkit.storage.stored_run import StoredRun
from toolkit.sweep.compare.analysis.decision import Evidence
from toolkit.sweep.compare.analysis.uncertainty import Scores
from toolkit.sweep.compare.metrics import TO_TARGET, held_out_metric, is_counted
from toolkit.sweep.results.scores import Runs, TrialResult
from toolkit.sweep.results.timing import seconds_trained
from toolkit.sweep.trials import RELATIVE_METRICS, split_of
from toolkit.system.files import quoted, shown
from toolkit.train.monitor import reaches

Confirming: TypeAlias = Mapping[str, Sequence[Runs]]
"""The runs that count, by candidate and split."""
_Measured: TypeAlias = tuple[float, Array]

# A run that misses the target counts as this many times the longest run.
_MISS_PENALTY = 2
# If no row tells two models apart, about 3 in as many new rows still might (the rule of three).
# The variance of 2 such rows gives a bound of about that size.
_UNSEEN_ROWS = 2


def evidence_of(record: SweepRecord, confirming: Confirming, runs: Runs) -> Evidence | None:
    """The evidence on `study.metric`. It is None until all confirming runs finish or diverge.

    The baselines' predictions may be with any of the study's `runs`.
    """
    counted = [run for splits in confirming.values() for split in splits for run in split]
    if {result.status for _, result in counted} - {"finished", "diverged"}:
        return None
    if record.study.metric in TO_TARGET:
        if counted[0][0].config["trainer"]["target"] is None:
            raise UserError("is for a study whose runs had a trainer.target.", "study.metric")
        if any(has_reached_target(record, *run) for run in counted):
            return _to_target(record, confirming, counted)
    reader = _Reader(record, counted)
    scores = {name: reader.scores(splits, OWN) for name, splits in confirming.items()}
    digests = {name: splits[0][0][1].weights_sha256 for name, splits in confirming.items()}
    baselines = reader.baselines(max(confirming.values(), key=len), runs)
    increment, floor = _increment(record), reader.min_variance
    return Evidence(reader.metric, reader.sign, scores, increment, floor, digests, baselines)


def _increment(record: SweepRecord) -> int:
    """The number of runs that one more seed gives a candidate. Listed folds count as splits."""
    assert record.comparison
    return len(record.comparison.splits) * len(record.repeats)


def has_reached_target(record: SweepRecord, trial: Trial, result: Result) -> bool:
    """Whether a run has reached `trainer.target`."""
    value, target = result.metrics.get(record.metric), trial.config["trainer"]["target"]
    return result.status == "finished" and reaches(value, target, record.direction)


def effort_of(metric: str, result: Result) -> float:
    """The steps or the seconds for which a run trained."""
    return result.steps if metric == TO_TARGET[0] else seconds_trained(RunFolder(result.path))


def _to_target(record: SweepRecord, confirming: Confirming, counted: Runs) -> Evidence:
    metric = str(record.study.metric)
    efforts = {trial.number: effort_of(metric, result) for trial, result in counted}
    missed = {run[0].number for run in counted if not has_reached_target(record, *run)}
    efforts |= dict.fromkeys(missed, _MISS_PENALTY * max(efforts.values()))
    scores, misses = {}, {}
    for name, splits in confirming.items():
        numbers = [[trial.number for trial, _ in split] for split in splits]
        values = -np.array([[efforts[k] for k in own] for own in numbers], float)
        scores[name] = Scores(values, np.zeros((*values.shape, BLOCKS)))
        misses[name] = sum(k in missed for own in numbers for k in own)
    return Evidence(metric, -1, scores, _increment(record), misses=misses)


class _Reader:
    """The reader of one metric from stored predictions. It computes one that the runs lack."""

    def __init__(self, record: SweepRecord, counted: Runs) -> None:
        assert record.comparison
        finished = [(trial, result) for trial, result in counted if result.status == "finished"]
        own = held_out_metric(record, [result for _, result in finished])
        wanted = None if record.study.metric in TO_TARGET else record.study.metric
        self._split, self._name = own.partition("/")[0], (wanted or own).rpartition("/")[2]
        self.metric = f"{self._split}/{self._name}"
        what, meaning = RELATIVE_METRICS.get(self._name, ("", None))
        if meaning and self.metric != own and len({meaning(trial) for trial, _ in finished}) > 1:
            raise UserError(f"different {what} cannot be compared by it.", "study.metric")
        direction = record.directions.get(f"val/{self._name}")
        if not direction and finished:
            direction = self._scorer(finished[0][1]).directions[self._name]
        self.sign = 1 if direction == "max" else -1
        self._rows, self._units_in_a_row = record.comparison.tested_rows, 1

    @property
    def min_variance(self) -> float:
        """The least variance of a difference. It is known once a run has been read."""
        units = self._rows * self._units_in_a_row
        return _UNSEEN_ROWS / units**2 if is_counted(self.metric) else 0.0

    def scores(self, splits: Sequence[Runs], model: str) -> Scores:
        measured = [[self._measure(result, model) for _, result in split] for split in splits]
        parts = ([[each[k] for each in split] for split in measured] for k in (0, 1))
        return Scores(*(self.sign * np.array(part) for part in parts))

    def baselines(self, splits: Sequence[Runs], runs: Runs) -> dict[str, Scores]:
        """The scores of each baseline, with one run on each split, if all splits have them."""
        fitted = {split_of(trial): (trial, x) for trial, x in reversed(runs) if x.baselines}
        own: list[TrialResult | None] = [fitted.get(split_of(split[0][0])) for split in splits]
        found = [[run] for run in own if run]
        if len(found) < len(own) or self._name == "loss":  # The run's loss is not theirs.
            return {}
        scores = {}
        for name in found[0][0][1].baselines:
            try:
                scores[name] = self.scores(found, name)
            except _UndefinedError:
                continue
        return scores

    def _measure(self, result: Result, model: str) -> _Measured:
        if model == OWN and result.status != "finished":
            return np.nan, np.zeros(BLOCKS)
        held = _held_out(result)
        if held.split != self._split:  # The metric is undefined on some test rows.
            if model != OWN or self.metric not in result.metrics:
                raise _UndefinedError(self.metric, result)
            return result.metrics[self.metric], np.zeros(BLOCKS)
        if self._name != "exact_match":
            self._units_in_a_row = max(held.targets[0].size, 1)
        stored = held.models[model]
        metrics, influence = stored.metrics, stored.influence
        if self._name not in metrics:
            scorer = self._scorer(result, model).calibrated(stored.calibration)
            found = scorer.predictions(stored.outputs, held.targets)
            metrics, influence = influences(scorer, found, held.blocks)
        if self._name not in metrics:
            raise _UndefinedError(self.metric, result)
        return metrics[self._name], influence[self._name]

    def _scorer(self, result: Result, model: str = OWN) -> Scorer:
        """The scorer of a metric that the runs did not compute. It is never the user's own code."""
        head = StoredRun(RunFolder(result.path)).head
        head = head if model == OWN else baseline_head(head)
        try:
            scorer = build_scorer(TrainerSettings(steps=1, metrics=[self._name]), head)
        except UserError as error:
            if model != OWN:
                raise _UndefinedError(self.metric, result) from error
            raise UserError(error.problem, "study.metric") from error
        return replace(scorer, keeps_outputs=True)


class _UndefinedError(UserError):
    """The error for a metric that has no value on a run's held-out rows."""

    def __init__(self, metric: str, result: Result) -> None:
        problem = f"{metric} is undefined on the held-out rows of {shown(result.path)}."
        super().__init__(f"{problem} Choose another.", "study.metric")


def _held_out(result: Result) -> HeldOut:
    try:
        return HeldOut.read(RunFolder(result.path).predictions)
    except DamagedFileError as error:
        sweep = sweep_around(RunFolder(result.path))
        assert sweep
        raise UserError(
            f"the predictions of {shown(result.path)} cannot be read: {error.fault}. Delete that "
            f"folder, and train it again with: toolkit resume {quoted(sweep.path)}"
        ) from error
