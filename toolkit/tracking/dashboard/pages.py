"""The pages that the dashboard opens on, with the saved views that they need."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from toolkit.errors import DamagedFileError, shortened, suggest
from toolkit.storage import Folder, SweepFolder, SweepRecord, UploadRecord
from toolkit.tracking.client import client_for, is_refusal, run_if_any
from toolkit.tracking.dashboard.columns import typed_keys, varied_settings
from toolkit.tracking.dashboard.links import list_page, page_of
from toolkit.tracking.dashboard.views import SavedView, save_view
from toolkit.tracking.naming import (
    DIRECTION_TAG,
    ID_TAG,
    PARENT_TAG,
    TUNING_TAG,
    run_params,
)
from toolkit.tracking.placement import ChosenExperiment
from toolkit.tracking.store import Store

_OVERVIEW = "toolkit"
# As many runs as the dashboard lists at first are enough to tell what varies.
_SAMPLE = 100
_MONITOR = "trainer.monitor"
_MAXIMISED_IN_0_1 = ("accuracy", "f1", "auc", "r2", "exact_match")


def overview_page(store: Store, chosen: ChosenExperiment, warn: Callable[[str], None]) -> str:
    """The page that ranks an experiment's runs: the chosen one, or else the latest run's.

    It is empty if there are no runs. From its first page MLflow leads to language-model traces.
    """
    client = client_for(store)
    experiments = client.search_experiments()
    wanted = [x for x in experiments if x.experiment_id == chosen.id]
    wanted = wanted or [x for x in experiments if x.name == chosen.name]
    if not wanted and (missing := chosen.id or chosen.name):
        hint = suggest(missing, [each.name for each in experiments])
        warn(f"there is no experiment '{missing}', so this opens the latest run's. {hint}")
    wanted = wanted or experiments
    if not (latest := client.search_runs([x.experiment_id for x in wanted], max_results=1)):
        return ""
    experiment = latest[0].info.experiment_id
    view = _overview(client, experiment)
    is_saved = view is not None and save_view(client, experiment, _OVERVIEW, view)
    return list_page(experiment, _OVERVIEW if is_saved else None)


def folder_page(store: Store, folder: Folder) -> str | None:
    """The page of a run or a sweep, or None if the store does not have it."""
    sent = folder.read_if_any(UploadRecord)
    run = run_if_any(store, sent.run_id) if sent else None
    if sent is None or run is None or ID_TAG not in run.data.tags:
        return None
    sent = replace(sent, experiment_id=run.info.experiment_id)
    if (sweep := SweepFolder(folder.path)).exists():
        sent = replace(sent, view=save_sweep_view(client_for(store), sweep, run))
    return page_of(folder, sent)


def save_sweep_view(client: MlflowClient, folder: SweepFolder, parent: Run) -> str | None:
    """Store the view that ranks a sweep's trials, and return its key. A benchmark has none.

    That of a comparison lists the confirming runs once it has any, by the metric of its verdict.
    """
    record, trials = folder.read(SweepRecord), folder.read_trials()
    if record.tasks or not trials:
        return None
    query, metric = f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'", record.metric
    direction = record.direction
    if confirming := [each for each in trials if each.stage == "confirm"]:
        trials, query = confirming, f"{query} AND tags.`toolkit.stage` = 'confirm'"
        with suppress(DamagedFileError):
            if verdict := folder.read_summary().get("verdict"):
                metric, direction = verdict["metric"], verdict.get("direction", direction)
    sample = [*trials[:: math.ceil(len(trials) / _SAMPLE)], trials[-1]]
    typed = typed_keys(line for each in trials for line in each.overrides)
    settings = varied_settings([run_params(each.config) for each in sample], typed)
    name, others = shortened(record.name, 80), [record.metric]
    view = SavedView(name, query, metric, direction == "min", settings, others)
    key = str(parent.info.run_id)
    return key if save_view(client, parent.info.experiment_id, key, view) else None


def _overview(client: MlflowClient, experiment: str) -> SavedView | None:
    """The view of an experiment by the latest run's monitor, without comparisons' tuning trials."""
    query = f"tags.`{TUNING_TAG}` IS NULL"
    try:
        runs = _trained(client, experiment, query)
    except MlflowException as error:
        if not is_refusal(error):
            raise
        runs = []  # MLflow 3.10 cannot search for a missing tag.
    if not runs:
        query, runs = "", _trained(client, experiment, "")
    if not runs:
        return None
    monitors = list(dict.fromkeys(run.data.params[_MONITOR] for run in runs))
    commands = (run.data.tags.get("mlflow.source.name", "") for run in runs)
    typed = typed_keys(word for command in commands for word in command.split())
    data = {each.dataset.name for run in runs if run.inputs for each in run.inputs.dataset_inputs}
    settings = varied_settings([run.data.params for run in runs], typed)
    is_ascending = _direction(runs[0]) == "min"
    return SavedView(
        "Best runs", query, monitors[0], is_ascending, settings, monitors[1:2], len(data) > 1
    )


def _trained(client: MlflowClient, experiment: str, query: str) -> list[Run]:
    """The latest runs of the toolkit that match a query, less the parents of sweeps."""
    runs = client.search_runs([experiment], query, max_results=_SAMPLE)
    return [run for run in runs if run.data.params.get(_MONITOR, "null") != "null"]


def _direction(run: Run) -> str:
    """Whether a run's monitor is minimised or maximised. Version 0.1 did not tag that."""
    if DIRECTION_TAG in run.data.tags:
        return str(run.data.tags[DIRECTION_TAG])
    return "max" if run.data.params[_MONITOR].endswith(_MAXIMISED_IN_0_1) else "min"
