"""Opening an MLflow store, and finding an experiment or a run in it."""

import functools
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.exceptions import MlflowException

from toolkit.errors import UserError
from toolkit.tracking.database import module_command, opening, require_usable
from toolkit.tracking.naming import FOLDER_TAG, ID_TAG
from toolkit.tracking.store import Store, sqlite_uri

_MISSING = "RESOURCE_DOES_NOT_EXIST"
_REFUSALS = ("INVALID_PARAMETER_VALUE", "PERMISSION_DENIED", "BAD_REQUEST", "ENDPOINT_NOT_FOUND")


@functools.cache
def client_for(store: Store) -> MlflowClient:
    """The client of a store. A SQLite file that does not exist yet is created."""
    with opening(store):
        if store.file and not (store.file.exists() and store.file.stat().st_size):
            _create(store.file)
        elif not store.is_server:
            require_usable(store)
        return MlflowClient(store.uri)


def _create(file: Path) -> None:
    """Create a SQLite store, under another name at first: a kill midway would leave it unusable."""
    draft = file.with_name(f".{file.name}.new")
    for leftover in (draft, Path(f"{draft}-journal")):
        leftover.unlink(missing_ok=True)
    MlflowClient(sqlite_uri(draft))
    draft.replace(file)


@functools.cache
def experiment_id(store: Store, name: str) -> str:
    """The id of the experiment with this name, which is created if need be."""
    client = client_for(store)
    with opening(store):
        if (found := client.get_experiment_by_name(name)) is None:
            location = None if store.is_server else store.artifacts.as_uri()
            # The tag tells MLflow that these are training runs, and not language-model traces.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, location, tags)
    return _usable(store, found)


@functools.cache
def has_experiment(store: Store, identity: str) -> bool:
    """Whether the store has an experiment with this id. One that was deleted is refused."""
    try:
        return bool(_usable(store, client_for(store).get_experiment(identity)))
    except MlflowException as error:
        if error.error_code not in (_MISSING, "INVALID_PARAMETER_VALUE"):
            raise
    return False


def _usable(store: Store, found: Experiment) -> str:
    if found.lifecycle_stage == "deleted":
        restore = module_command("mlflow", "experiments", "restore", "-x", found.experiment_id)
        raise UserError(
            f"the experiment '{found.name}' was deleted in MLflow. Restore it with "
            f"`MLFLOW_TRACKING_URI={shlex.quote(str(store))} {restore}`"
        )
    return str(found.experiment_id)


def folders_of(store: Store, start_of_id: str) -> list[Path]:
    """The folders from which the runs with such ids were sent. `start_of_id` is hexadecimal."""
    with suppress(Exception):  # A store that cannot be read knows of no run.
        client, query = client_for(store), f"attributes.run_id LIKE '{start_of_id}%'"
        experiments = [each.experiment_id for each in client.search_experiments(ViewType.ALL)]
        tags = [run.data.tags for run in client.search_runs(experiments, query, ViewType.ALL)]
        return [Path(each[FOLDER_TAG]) for each in tags if FOLDER_TAG in each]
    return []


def run_if_any(store: Store, run_id: str | None) -> Run | None:
    """The run with this MLflow id, or None if the store has none."""
    try:
        return client_for(store).get_run(run_id) if run_id and run_id.isalnum() else None
    except MlflowException as error:
        if error.error_code != _MISSING:
            raise
    return None


def find_remote(
    store: Store, experiment: Callable[[], str], identity: str, hint: str | None
) -> Run | None:
    """The run that carries a folder's id. `hint` is the MLflow id that it had when last seen.

    `experiment` gives the id of the experiment to search, if the hint does not help.
    """
    if (run := run_if_any(store, hint)) and run.data.tags.get(ID_TAG) == identity:
        return run
    if not re.fullmatch("[0-9a-f]{32}", identity):
        raise UserError(f"'{identity}' is not the id of a run.")
    query = f"tags.`{ID_TAG}` = '{identity}'"
    found = client_for(store).search_runs([experiment()], query, ViewType.ALL, 1)
    return found[0] if found else None


def is_refusal(error: MlflowException) -> bool:
    """Whether the store has answered that it will not do this, so that asking again is no use."""
    return error.error_code in _REFUSALS
