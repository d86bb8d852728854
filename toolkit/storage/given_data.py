"""The folder in which a run or a sweep keeps the data that it was given in Python."""

import os
import shutil
from pathlib import Path
from typing import Any

from toolkit.settings import Config

GIVEN_DATA = "given-data"


def with_own_copy(data: Config, folder: Path | None) -> Config:
    """The `data` section of a run in this folder, which may have moved since it was given its data.

    A trial's data is in the folder of its sweep.
    """
    if folder and (named := _given_file(data)):
        for place in (folder, *folder.parents):
            if os.path.isfile(copy := place / GIVEN_DATA / named.name):
                is_same = os.path.isfile(named) and named.samefile(copy)
                return data if is_same else data | {"path": str(copy.absolute())}
    return data


def keep_copy(data: Any, folder: Path) -> None:
    """Give a new folder its own copy of the data, if that was given to another run."""
    named = _given_file(with_own_copy(data, folder))
    if named is None or not os.path.isfile(named):
        return
    if not folder.resolve().is_relative_to(named.resolve().parents[1]):
        (folder / GIVEN_DATA).mkdir(exist_ok=True)
        shutil.copyfile(named, folder / GIVEN_DATA / named.name)


def _given_file(data: Any) -> Path | None:
    path = data.get("path") if isinstance(data, dict) else None
    return Path(path) if isinstance(path, str) and Path(path).parent.name == GIVEN_DATA else None
