"""`toolkit -m`: a trial for every combination of the overrides' values."""

from dataclasses import replace

from toolkit.config.overrides import parse
from toolkit.data import Dataset
from toolkit.data.splits import Splitting
from toolkit.storage import Trial
from toolkit.sweep.compare.splits import have_same_answers
from toolkit.sweep.design import Design
from toolkit.sweep.dispatcher import Dispatcher
from toolkit.sweep.request import Request, combinations
from toolkit.sweep.trials import TrialFactory, distinct

_CHOOSING_DATA = ("data", "experiment")


def design_grid(request: Request, factory: TrialFactory) -> Design:
    varying = [axis[0].key for axis in request.axes if len(axis) > 1]
    trials = distinct(factory.make(each, "grid", varying) for each in combinations(request.axes))
    factory.require_used()
    metric = factory.task_metric(trials) or trials[0].monitor
    return Design(_with_data_sets(trials, factory), len(trials), metric, request.study)


def _with_data_sets(trials: list[Trial], factory: TrialFactory) -> list[Trial]:
    """The trials, each with the name of its data set if there are several.

    Data settings that hold out the same targets, as two ways of scaling do, count as one.
    """
    sources = [_source(trial) for trial in trials]
    found: list[Dataset] = []
    places: dict[str, int] = {}
    for trial, source in zip(trials, sources, strict=True) if len(set(sources)) > 1 else ():
        if source not in places:
            data = factory.resolve([*map(parse, trial.overrides)])[1]
            same = (k for k, earlier in enumerate(found) if have_same_answers(earlier, data))
            places[source] = next(same, len(found))
            found += [data] * (places[source] == len(found))
    if len(found) < 2:
        return trials
    shared: dict[int, list[str]] = {}
    for trial, source in zip(trials, sources, strict=True):
        own = [x for x in trial.overrides if x in trial.setting and x.startswith(_CHOOSING_DATA)]
        shared[places[source]] = [x for x in shared.get(places[source], own) if x in own]
    names = {k: " ".join(own) or f"data set {k + 1}" for k, own in shared.items()}
    return [replace(x, data=names[places[k]]) for x, k in zip(trials, sources, strict=True)]


def _source(trial: Trial) -> str:
    """The trial's data settings, but for how the rows are divided."""
    return str({key: x for key, x in trial.config["data"].items() if not hasattr(Splitting, key)})


def drive_grid(dispatcher: Dispatcher) -> None:
    dispatcher.run(dispatcher.trials)
