"""The addresses of the dashboard's pages. Nothing here imports MLflow or asks a store."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from toolkit.errors import UserError
from toolkit.storage import Folder, RunFolder, UploadRecord
from toolkit.tracking.store import Store

HOST, USUAL_PORT = "127.0.0.1", 5000
# Without it, MLflow shows the menu for language-model traces.
_TRAINING = "workflowType=machine_learning"


def link_of(path: str | os.PathLike[str]) -> str | None:
    """The address of the run or the sweep in a folder, or None if it has not been sent to MLflow.

    For a server it works at once, and for a database while `toolkit ui` runs.
    """
    folder = RunFolder(Path(path))
    with suppress(UserError):
        if sent := folder.read_if_any(UploadRecord):
            address = address_of(Store(sent.uri))
            return address and address + page_of(folder, sent)
    return None


def address_of(store: Store) -> str | None:
    """The address of a store's dashboard. That of a database has the port that it had last."""
    if store.is_server:
        return str(store).rstrip("/") if store.uri.startswith("http") else None
    return f"http://{HOST}:{last_port(store)}"


def last_port(store: Store) -> int:
    """The port on which `toolkit ui` last served a database, or else the usual one."""
    with suppress(OSError, ValueError):
        if re.fullmatch(r"\d{1,5}", text := port_note(store).read_text("ascii")):
            return int(text)
    return USUAL_PORT


def port_note(store: Store) -> Path:
    return store.note.with_suffix(".port")


def page_of(folder: Folder, sent: UploadRecord) -> str:
    """The page of a folder, below the dashboard's address: a sweep's view, or a run's charts."""
    run = quote(sent.run_id, safe="")
    if sent.experiment_id is None:
        return f"/#/runs/{run}"
    if sent.view:
        return list_page(sent.experiment_id, sent.view)
    tab = "/model-metrics" if RunFolder(folder.path).exists() else ""
    return f"/#/experiments/{quote(sent.experiment_id, safe='')}/runs/{run}{tab}?{_TRAINING}"


def list_page(experiment_id: str, view: str | None) -> str:
    """The page that lists an experiment's runs, in the saved view with this key."""
    shared = f"&viewStateShareKey={quote(view, safe='')}" if view else ""
    return f"/#/experiments/{quote(experiment_id, safe='')}/runs?{_TRAINING}{shared}"
