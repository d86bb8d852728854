"""Adding a file to a run that MLflow already has."""

import os
from pathlib import Path

from toolkit.tracking.folder import RunFolder
from toolkit.tracking.store import MLFLOW_ENVIRONMENT, Store, redacted


def attach(folder: RunFolder, file: Path, store: Store) -> str | None:
    """Returns why the file did not arrive, if it did not.

    Only the user's own store is contacted, never one that a folder names.
    """
    known = folder.read("mlflow")
    if not known:
        return None
    if known.get("uri") != str(store) or (store.file and not store.file.exists()):
        return (
            f"the run is not in {store}, but in {known.get('uri')}. Name that with tracking.uri=…"
        )
    os.environ.update(MLFLOW_ENVIRONMENT)
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    from mlflow import MlflowClient

    try:
        with store.lock():
            client = MlflowClient(store.uri)
        client.log_artifact(known["run_id"], str(file), file.parent.name)
    except Exception as error:  # MLflow raises many kinds, and the file is safe in the folder.
        return redacted(str(error).partition("\n")[0])
    return None
