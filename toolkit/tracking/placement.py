"""Choosing a run's MLflow store, experiment and parent where its config leaves them open.

They then come from MLflow's environment variables and its active run. Nothing here imports MLflow:
only a program that has imported it can have an active run.
"""

import logging
import os
import sys
from dataclasses import replace
from typing import NamedTuple

from toolkit.config.schema import TrackingSettings
from toolkit.errors import UserError, redacted
from toolkit.storage import Folder, RunRecord, SweepRecord
from toolkit.storage.folders import sweep_around
from toolkit.storage.records import Placement
from toolkit.tracking.store import Store

_USUAL_EXPERIMENT = TrackingSettings().experiment
_warned: set[str] = set()


class RunDestination(NamedTuple):
    """The `tracking` section as it is stored, with the store and the place in it."""

    tracking: TrackingSettings
    store: Store | None
    placement: Placement | None


class ChosenExperiment(NamedTuple):
    """The name or the id of an experiment that the user has chosen. The id counts first."""

    name: str | None
    id: str | None
    is_from_config: bool = False


def chosen_experiment(tracking: TrackingSettings, is_named: bool) -> ChosenExperiment:
    """The config's experiment if it `is_named` or not the usual one, and else the environment's."""
    if is_named or tracking.experiment != _USUAL_EXPERIMENT:
        return ChosenExperiment(tracking.experiment, None, is_from_config=True)
    name, identity = (os.environ.get(f"MLFLOW_EXPERIMENT_{x}") or None for x in ("NAME", "ID"))
    return ChosenExperiment(name, identity)


def destination(tracking: TrackingSettings, is_named: bool = False) -> RunDestination:
    """Where a new run goes. `is_named` says that even the usual experiment's name was chosen.

    Unless the config names an experiment, it is that of the active MLflow run, or else that of
    MLFLOW_EXPERIMENT_ID or MLFLOW_EXPERIMENT_NAME.
    """
    store = Store.named(tracking.uri) if tracking.enabled or tracking.uri else None
    stored = replace(tracking, uri=tracking.uri and redacted(tracking.uri))
    chosen = chosen_experiment(tracking, is_named)
    try:
        stored = replace(stored, experiment=chosen.name or stored.experiment)
    except UserError as error:
        raise UserError(error.problem, "MLFLOW_EXPERIMENT_NAME") from None
    if store is None or not tracking.enabled:
        return RunDestination(stored, None, None)
    found = Placement(chosen.id)
    if session := _session():
        # Ids mean something only in the store that this program's MLflow uses.
        theirs, found = session
        store = store if tracking.uri or theirs is None else theirs
        found = found if str(theirs) == str(store) else Placement()
    found = replace(found, experiment_id=None) if chosen.is_from_config else found
    return RunDestination(stored, store, None if found == Placement() else found)


def placement_of(folder: Folder, store: Store | None) -> Placement | None:
    """The place of a stored run, or of its sweep, if this is the store that it was meant for."""
    run = folder.read_if_any(RunRecord)
    record: RunRecord | SweepRecord | None = run
    if run is None:
        record = folder.read_if_any(SweepRecord)
    elif run.sweep:
        sweep = sweep_around(folder)
        record = sweep.read_if_any(SweepRecord) if sweep else None
    return record.placement if record and store and record.store == str(store) else None


def _session() -> tuple[Store | None, Placement] | None:
    """The store and the place that `mlflow.start_run` or `mlflow.set_experiment` has chosen."""
    if (fluent := sys.modules.get("mlflow.tracking.fluent")) is None:
        return None
    if run := fluent.active_run():
        found = Placement(run.info.experiment_id, run.info.run_id)
    elif experiment := getattr(fluent, "_active_experiment_id", None):
        found = Placement(experiment)
    else:
        return None
    try:
        return Store.named(uri := sys.modules["mlflow"].get_tracking_uri()), found
    except UserError:
        if uri not in _warned:
            _warned.add(uri)
            logging.getLogger("toolkit").warning(
                f"MLflow is using {redacted(uri)}, to which the toolkit cannot log, so its active "
                "run and experiment are ignored. Use mlflow.set_tracking_uri('sqlite:///mlflow.db')."
            )
        return None, found
