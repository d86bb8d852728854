"""Finding the runs whose process was killed, so that the next command can correct their status.

Each open run has a note in the user's cache, among those of its working directory.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from toolkit.errors import UserError
from toolkit.files import cache_folder
from toolkit.tracking.courier import USUAL_WAIT, Courier
from toolkit.tracking.folder import RunFolder, SweepFolder, folders_under
from toolkit.tracking.locks import Lock
from toolkit.tracking.store import Store


def _name(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


def _notes() -> Path:
    return cache_folder() / "open" / _name(Path.cwd())


def leave_note(folder: Path, store: Store | None) -> None:
    with suppress(OSError):
        (notes := _notes()).mkdir(parents=True, exist_ok=True)
        (notes / _name(folder)).write_bytes(os.fsencode(f"{store or ''}\n{folder}"))


def remove_note(folder: Path) -> None:
    with suppress(OSError):
        (_notes() / _name(folder)).unlink()
        _notes().rmdir()


@contextmanager
def recovering() -> Iterator[None]:
    """Mark killed runs as interrupted: in their folders at once, and in MLflow meanwhile."""
    started, killed = time.monotonic(), _killed()
    with Courier() as courier:
        for path, uri in killed.items():
            store = Store.recalled(uri)
            for folder in folders_under(path):
                with suppress(UserError):
                    is_unsent = _correct(folder) or not (folder.path / "mlflow.json").exists()
                    if (is_unsent or folder.path == path) and str(store) == uri:
                        courier.watch(folder.path, store)
        yield
        courier.wait = max(0.0, USUAL_WAIT - (time.monotonic() - started))
    for path in killed:
        receipt = courier.receipts.get(str(path))
        if (receipt is None or receipt.done) and not Lock(path / ".lock").is_held():
            remove_note(path)


def _correct(folder: RunFolder | SweepFolder) -> bool:
    return isinstance(folder, RunFolder) and folder.read_result() != folder.current_result()


def _killed() -> dict[Path, str]:
    """Each one's folder, and its store."""
    found = {}
    with suppress(OSError):
        for note in _notes().iterdir():
            uri, _, path = os.fsdecode(note.read_bytes()).partition("\n")
            if path and not RunFolder(Path(path)).lock.is_held():
                found[Path(path)] = uri
    return found
