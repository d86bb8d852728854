"""The folder in which a run or a sweep keeps the data that it was given in Python.

A file there is named by a digest of its content, so two files of one name hold the same data.
"""

import hashlib
import os
import re
import shutil
from pathlib import Path
from typing import Any

from toolkit.settings import Config

GIVEN_DATA = "given-data"

_NAME = re.compile(r"(frame|arrays|dataset)-[0-9a-f]{12}\.(parquet|npz)")
_RECORDS = "run.json", "sweep.json"


def named_by_content(file: Path) -> Path:
    """Rename a new file of given data, so that its name ends in its digest."""
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    return file.rename(file.with_stem(f"{file.stem}-{digest[:12]}"))


def holds_only_given_data(entry: Path) -> bool:
    """Whether an entry of a run's folder is given-data/, with only the toolkit's files in it."""
    is_ours = entry.name == GIVEN_DATA and entry.is_dir() and not entry.is_symlink()
    return is_ours and all(_NAME.fullmatch(each.name) for each in entry.iterdir())


def relocated(data: Config, folder: Path | None) -> Config:
    """Point a `data` section at the folder's own file of given data, since folders can move."""
    if folder and (named := _given_file(data)) and (own := _own_file(named.name, folder)):
        is_same = os.path.isfile(named) and named.samefile(own)
        return data if is_same else data | {"path": str(own)}
    return data


def keep_copy(data: Any, folder: Path) -> None:
    """Give a new run its own copy of data that was given to another run."""
    named, place = _given_file(data), folder / GIVEN_DATA
    is_lacking = named and _is_plain_file(named) and not _own_file(named.name, folder)
    # In someone else's sweep, what is in that place already could be a link to anywhere.
    if named and is_lacking and not os.path.lexists(place):
        place.mkdir()
        shutil.copyfile(named, place / named.name)


def _given_file(data: Any) -> Path | None:
    path = data.get("path") if isinstance(data, dict) else None
    file = Path(path if isinstance(path, str) else "")
    return file if file.parent.name == GIVEN_DATA and _NAME.fullmatch(file.name) else None


def _own_file(name: str, folder: Path) -> Path | None:
    """Find a file of given data in a folder, or in that of a sweep which it is a part of."""
    folder = folder.resolve()
    sweeps = (x for x in folder.parents if any(os.path.isfile(x / each) for each in _RECORDS))
    files = (place / GIVEN_DATA / name for place in (folder, *sweeps))
    return next(filter(_is_plain_file, files), None)


def _is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and not (path.is_symlink() or path.parent.is_symlink())
