"""Finding a run or a sweep by its folder or its MLflow id, and finding the store that has it."""

import os
import re
from pathlib import Path

from toolkit.errors import UserError, listing
from toolkit.storage import RunRecord, SweepRecord, SweepState, UploadRecord
from toolkit.storage.folders import (
    Folder,
    RunFolder,
    SweepFolder,
    folders_under,
    runs_under,
    sweep_around,
)
from toolkit.system.files import shown
from toolkit.tracking.store import MLFLOW_ENVIRONMENT, Store

_ID_LENGTH = 32


def find_run(name: str | os.PathLike[str]) -> RunFolder:
    """The run with this folder, or the one under outputs/ or in the usual store with this id."""
    name = os.fspath(name)
    if isinstance(found := find_folder(name), RunFolder):
        return found
    if found and (state := found.read_if_any(SweepState)) and state.best is not None:
        raise UserError(
            f"{name} is a sweep. Name a trial, such as its best: "
            f"{shown(found.run_of(state.best).path)}"
        )
    if not found and os.path.isdir(name) and Folder(Path(name)).is_unstarted():
        raise UserError(
            f"nothing has been trained in {name}, since its start was cut short. Give the command "
            "that started it again."
        )
    if found or os.path.isdir(name):
        inside = [shown(each.path) for each in runs_under(found.path if found else Path(name))]
        hint = f"Name a run in it: {listing(inside, 3)}." if inside else "It has no run.json."
        raise UserError(f"{name} is not a run folder. {hint}")
    raise UserError(
        f"'{name}' is neither a run folder nor the start of the MLflow id of a run from here. "
        "List them with: toolkit runs"
    )


def find_folder(name: str) -> RunFolder | SweepFolder | None:
    """The run or the sweep with this path, or whose MLflow id starts so."""
    if name and os.path.isdir(path := os.path.expanduser(name)):
        return _folder_at(Path(path))
    if not re.fullmatch("[0-9a-f]+", name):
        return None
    known = [each for each in folders_under(Path("outputs")) if has_id(each, name)]
    if not known or len(name) < _ID_LENGTH:
        known += (x for x in map(_folder_at, _uploaded_from(name)) if x and has_id(x, name))
    found = list({each.path.resolve(): each for each in known}.values())
    if len(found) > 1:
        paths = listing(shown(each.path) for each in found)
        raise UserError(f"'{name}' starts the ids of several runs: {paths}. Give more of it.")
    return found[0] if found else None


def has_id(folder: Folder, start: str) -> bool:
    """Whether the folder's MLflow id starts so."""
    return (sent := folder.read_if_any(UploadRecord)) is not None and sent.run_id.startswith(start)


def store_of(folder: Folder, uri: str | None = None) -> Store:
    """The store that `uri` names, or else the folder's own, if the user has used that before."""
    return Store.named(uri) if uri else Store.recalled(named_store(folder))


def named_store(folder: Folder) -> str | None:
    """The URI of the store that has the folder, or else that it or its sweep was meant for."""
    if sent := folder.read_if_any(UploadRecord):
        return sent.uri
    sweeps = (each.read_if_any(SweepRecord) for each in (folder, sweep_around(folder)) if each)
    return next((x.store for x in (folder.read_if_any(RunRecord), *sweeps) if x and x.store), None)


def _uploaded_from(start_of_id: str) -> list[Path]:
    """The folders from which runs with such ids were sent. Only a local store is asked."""
    if (store := Store.named(None)).file is None or not store.file.exists():
        return []
    os.environ.update(MLFLOW_ENVIRONMENT)
    from toolkit.tracking.client import folders_of

    return folders_of(store, start_of_id)


def _folder_at(path: Path) -> RunFolder | SweepFolder | None:
    run, sweep = RunFolder(path.resolve()), SweepFolder(path.resolve())
    return run if run.exists() else sweep if sweep.exists() else None
