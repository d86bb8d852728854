"""The page that `toolkit ui` opens. MLflow is imported only if the folder cannot tell."""

import os
import shlex
from collections.abc import Callable

from toolkit.errors import UserError
from toolkit.storage import Folder, RunFolder, UploadRecord
from toolkit.system.files import quoted, shown
from toolkit.tracking.dashboard.links import page_of
from toolkit.tracking.placement import ChosenExperiment
from toolkit.tracking.store import FAIL_FAST_ENVIRONMENT, MLFLOW_ENVIRONMENT, Store
from toolkit.tracking.upload_process import cause_of


def first_page(
    store: Store, folder: Folder | None, experiment: ChosenExperiment, warn: Callable[[str], None]
) -> str:
    """The page of a folder, or else the ranking of an experiment, below the dashboard's address.

    It is empty if the store has no runs, or cannot be asked.
    """
    sent = folder.read_if_any(UploadRecord) if folder else None
    if folder and (sent is None or (store.file and not store.file.exists())):
        raise _unsent(folder, store)
    is_there = folder and sent and store.is_server and sent.uri == str(store)
    if folder and sent and is_there and (sent.view or RunFolder(folder.path).exists()):
        return page_of(folder, sent)
    os.environ.update({**FAIL_FAST_ENVIRONMENT, **os.environ, **MLFLOW_ENVIRONMENT})
    from toolkit.tracking.dashboard.pages import folder_page, overview_page

    try:
        page = folder_page(store, folder) if folder else overview_page(store, experiment, warn)
    except UserError:
        raise
    except Exception as error:  # Whatever MLflow raises, its first page can still be opened.
        warn(f"cannot prepare the list of runs in {store}: {cause_of(error).rstrip('.')}.")
        return ""
    if folder and page is None:
        raise _unsent(folder, store)
    return page or ""


def _unsent(folder: Folder, store: Store) -> UserError:
    words = [quoted(folder.path), *map(shlex.quote, store.as_overrides())]
    return UserError(
        f"{shown(folder.path)} is not in {store} yet. Send it with: toolkit sync {' '.join(words)}"
    )
