"""Finishing a comparison that version 0.1 began."""

from collections.abc import Mapping, Sequence

from toolkit.storage import Result, Trial
from toolkit.sweep.dispatcher import Dispatcher
from toolkit.sweep.results.scores import by_setting, score
from toolkit.sweep.search.points import StudyTrials, later_trials, require_unchanged
from toolkit.sweep.search.space import Point


def drive(dispatcher: Dispatcher) -> None:
    """Run the tuning trials, choose each candidate's best setting, and run the confirming ones."""
    record = dispatcher.record
    tuning = [trial for trial in dispatcher.trials if trial.stage == "tune"]
    # Once settings are chosen, what they were chosen by must stay as it was.
    is_chosen = len(tuning) < len(dispatcher.trials)
    results = dispatcher.run(tuning, retry=not is_chosen)
    if not is_chosen:
        best = _best_trials(tuning, results, record.metric, record.direction)
        for trial in best.values():
            require_unchanged(dispatcher, trial)
        points = {name: trial.point for name, trial in best.items()}
        with later_trials(dispatcher) as maker:
            confirming = _confirming(maker, record.candidates, points, record.repeats)
        dispatcher.add(confirming)
    dispatcher.run(dispatcher.trials[len(tuning) :])


def _best_trials(
    trials: Sequence[Trial], results: Sequence[Result], metric: str, direction: str
) -> dict[str, Trial]:
    """A trial of each candidate's best setting. Ties go to the lower loss, if it is one loss."""
    best: dict[str, tuple[tuple[float, ...], Trial]] = {}
    losses: dict[str, set[str]] = {}
    for trial in trials:
        losses.setdefault(trial.candidate, set()).add(trial.loss_digest)
    for group in by_setting(zip(trials, results, strict=True)):
        trial, own = group[0][0], [result for _, result in group]
        tie = score(own, "val/loss", "min") if len(losses[trial.candidate]) == 1 else 0.0
        # If every setting diverged, the one that lasted longest gets the chance.
        rank = score(own, metric, direction), tie, sum(each.steps for each in own)
        if trial.candidate not in best or rank > best[trial.candidate][0]:
            best[trial.candidate] = rank, trial
    return {name: trial for name, (_, trial) in best.items()}


def _confirming(
    maker: StudyTrials,
    candidates: Mapping[str, list[str]],
    points: Mapping[str, Point],
    repeats: list[list[str]],
) -> list[Trial]:
    made = (maker.at("confirm", points[name], repeats, own) for name, own in candidates.items())
    return [trial for trials in made for trial in trials]
