"""`toolkit tune`: Optuna's ask and tell, in waves.

A wave is chosen and pruned by the waves before it alone, so a study does not depend on which trial
happens to end first, and goes the same way when it is resumed.
"""

import itertools
import math
import statistics
import warnings
from collections.abc import Sequence
from typing import Any

from toolkit.config.schema import StudySettings
from toolkit.errors import UserError
from toolkit.storage import Result, RunFolder, SweepRecord, journal_lines
from toolkit.sweep.design import Design
from toolkit.sweep.dispatcher import Dispatcher
from toolkit.sweep.numbering import overrides_at
from toolkit.sweep.request import Request, choice_of, require_size
from toolkit.sweep.results.scores import score
from toolkit.sweep.search.points import (
    StudyTrials,
    given_space,
    later_trials,
    on_one_metric,
    require_unchanged,
    tuning_repeats,
    usual_space,
)
from toolkit.sweep.search.space import (
    Choice,
    Interval,
    Point,
    Space,
    even_points,
    space_from_json,
    space_to_json,
)
from toolkit.sweep.trials import TrialFactory, distinct

_FIRST_WAVE = 8
_FEWEST_TO_PRUNE_BY = 4
_UNPRUNED_SHARE = 0.2


def design_tuning(request: Request, factory: TrialFactory) -> Design:
    """Settle the space and the metric, and make the trials of the first wave."""
    study = request.study
    if not study.trials:
        raise UserError("expected at least 1, got 0.", "study.trials")
    space = given_space(request, factory)
    space |= {axis[0].key: choice_of(axis) for axis in request.varied}
    space = space or usual_space(factory.resolve(request.fixed)[0].draft, request, factory)
    if not space:
        raise UserError(
            "there is nothing to search. Add a range, as in "
            "'optimizer.lr=tag(log,interval(1e-4,0.1))'."
        )
    samples = StudyTrials(factory, request.fixed_lines).try_out(space)
    request, metric = on_one_metric(request, factory, samples)
    maker = StudyTrials(factory, request.fixed_lines)
    repeats = tuning_repeats(request, samples[0].config["seed"])
    require_size(study.trials * len(repeats), "this search")
    count = study.trials if _is_one_wave(study) else min(study.trials, _FIRST_WAVE)
    points = even_points(space, count, study.search_seed)
    trials = distinct(x for point in points for x in maker.at("tune", point, repeats))
    factory.require_used()
    expected = len(trials) + (study.trials - len(points)) * len(repeats)
    spaces = {"": space_to_json(space)}
    return Design(trials, expected, metric, study, maker.fixed, {}, spaces, repeats, len(points))


def drive_tuning(dispatcher: Dispatcher) -> None:
    """Run wave after wave. On a resume the earlier waves are asked for again, and found done."""
    record, study = dispatcher.record, dispatcher.record.study
    if record.asked == study.trials:
        dispatcher.run(dispatcher.trials)
        return
    require_unchanged(dispatcher, dispatcher.trials[0])
    sampler = _Sampler(record)
    with later_trials(dispatcher) as maker:  # A later release may give other identities.
        again = [maker.factory.make(overrides_at(x, 0), x.stage, (), "") for x in dispatcher.trials]
    known = {now.identity: trial for now, trial in zip(again, dispatcher.trials, strict=True)}
    curves: list[list[float]] = []
    results: dict[int, Result] = {}
    later = range(record.asked, study.trials, study.trials if _is_one_wave(study) else record.wave)
    for start, stop in itertools.pairwise([0, *later, study.trials]):
        with later_trials(dispatcher) as maker:
            wave = [maker.at("tune", x, record.repeats) for x in sampler.ask(start, stop)]
        new = [x for x in distinct(itertools.chain(*wave)) if x.identity not in known]
        if study.prune and len(curves) >= _FEWEST_TO_PRUNE_BY:
            new = [x.changed("trainer", thresholds=thresholds(curves)) for x in new]
        known |= {trial.identity: trial for trial in dispatcher.add(new)}
        stored = distinct(known[x.identity] for x in itertools.chain(*wave))
        due = [trial for trial in stored if trial.number not in results]
        # What a later wave has been chosen by must stay as it was.
        is_latest = dispatcher.trials[-1] in due
        for trial, result in zip(due, dispatcher.run(due, retry=is_latest), strict=True):
            results[trial.number] = result
            if study.prune and result.status == "finished":
                curves.append(_curve(result, record.metric))
        sampler.tell([[results[known[x.identity].number] for x in repeats] for repeats in wave])


def _is_one_wave(study: StudySettings) -> bool:
    """Whether no trial depends on the results of others, so that none need wait."""
    return study.sampler == "quasi_random" and not study.prune


def thresholds(curves: Sequence[Sequence[float]]) -> list[float | None]:
    """The pruning threshold at each validation: the finished trials' median, or None at first."""
    length = max(map(len, curves))
    medians = [statistics.median(x[k] for x in curves if k < len(x)) for k in range(length)]
    return [None if k < _UNPRUNED_SHARE * length else median for k, median in enumerate(medians)]


def _curve(result: Result, metric: str) -> list[float]:
    lines = journal_lines(RunFolder(result.path).journal)
    return [line[metric] for line in lines if metric in line]


class _Sampler:
    """The source of settings: quasi-random ones first, and then more of them or those of TPE."""

    def __init__(self, record: SweepRecord) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._record, study = optuna, record, record.study
        self._space: Space = space_from_json(record.spaces[""])
        count = record.asked if study.sampler == "tpe" else study.trials
        self._even = even_points(self._space, count, study.search_seed)
        self._study = optuna.create_study(direction="maximize")
        self._asked: list[Any] = []

    def ask(self, start: int, stop: int) -> list[Point]:
        # Each wave has a seed of its own: a sampler that is simply restarted repeats itself.
        seed = (self._record.study.search_seed * 100_003 + start) % 2**32
        with warnings.catch_warnings(action="ignore"):
            self._study.sampler = self._optuna.samplers.TPESampler(
                n_startup_trials=0, seed=seed, constant_liar=True
            )
        for point in self._even[start:stop]:
            self._study.enqueue_trial({k: _value(x, point[k]) for k, x in self._space.items()})
        distributions = {key: self._distribution(each) for key, each in self._space.items()}
        self._asked = [self._study.ask(distributions) for _ in range(start, stop)]
        return [
            {key: _text(each, trial.params[key]) for key, each in self._space.items()}
            for trial in self._asked
        ]

    def tell(self, outcomes: Sequence[Sequence[Result]]) -> None:
        for trial, results in zip(self._asked, outcomes, strict=True):
            value = score(results, self._record.metric, self._record.direction)
            if value > -math.inf:
                self._study.tell(trial, value)
            else:  # TPE ignores a failed trial, and keeps away from a pruned one.
                self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)

    def _distribution(self, dimension: Interval | Choice) -> Any:
        kinds = self._optuna.distributions
        if isinstance(dimension, Choice):
            return kinds.CategoricalDistribution(dimension.options)
        if dimension.whole:
            return kinds.IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
        return kinds.FloatDistribution(dimension.low, dimension.high, dimension.log)


def _value(dimension: Interval | Choice, text: str) -> Any:
    return text if isinstance(dimension, Choice) else int(text) if dimension.whole else float(text)


def _text(dimension: Interval | Choice, value: Any) -> str:
    return str(value) if isinstance(dimension, Choice) else dimension.spelled(value)
