"""The disk cache of prepared examples, keyed by their files' content and their settings."""

import functools
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from toolkit.data.dataset import Dataset, Examples
from toolkit.data.preparation import preparation_from_json
from toolkit.data.rules import is_first_version
from toolkit.data.sequence_tasks import task_from_json
from toolkit.system.files import cache_folder, source_digest

MAX_BYTES = 8 << 30
# A piece stays in the CPU's cache from reading to hashing.
_PIECE_BYTES = 1 << 20
_DRAFT_SECONDS = 24 * 3600


def cached(
    files: Iterable[Path], settings: Mapping[str, Any], prepare: Callable[[], Examples]
) -> Dataset:
    """Load the data set from the cache, or else call `prepare` and store what it gives.

    A damaged entry is made again.
    """
    files, folder = list(files), cache_folder() / "data"
    before = _stamps(files)
    prefix = _settings_hash(settings, [size for _, size in before])

    @functools.cache
    def entry() -> Path:
        return folder / f"{prefix}-{_content_hash(files)}"

    with suppress(OSError, ValueError, KeyError, TypeError, IndexError, EOFError):
        # After a sure miss, the files are hashed later, while the entry is written.
        if any(folder.glob(f"{prefix}-*")):
            return _read(entry())
    data = (examples := prepare()).dataset()
    # A cache that cannot be written costs time, and nothing else.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # Only its owner can read a temporary folder, which suits the user's data.
        with TemporaryDirectory(prefix=".", dir=folder) as draft, ThreadPoolExecutor(1) as pool:
            if examples.compact.nbytes <= MAX_BYTES:
                named = pool.submit(entry)
                _write(Path(draft), examples, data)
                name = named.result()
                if _stamps(files) == before:
                    shutil.rmtree(name, ignore_errors=True)
                    _evict(Path(draft).rename(name))
    return data


def _stamps(files: list[Path]) -> list[tuple[int, int]]:
    """The modification time and the size of each file."""
    return [(each.st_mtime_ns, each.st_size) for each in map(Path.stat, files)]


def _settings_hash(settings: Mapping[str, Any], sizes: list[int]) -> str:
    """Hash all that is known without reading the files: the code, the settings and the sizes."""
    known = json.dumps([settings, sizes, is_first_version()], sort_keys=True, default=repr)
    return hashlib.sha256((_source_hash() + known).encode()).hexdigest()[:32]


def _content_hash(files: list[Path]) -> str:
    """SHA-256 of the files' content, whose pieces are hashed on several threads."""
    pieces = [(file, k) for file in files for k in range(0, file.stat().st_size, _PIECE_BYTES)]

    def hash_piece(piece: tuple[Path, int]) -> bytes:
        with piece[0].open("rb") as file:
            file.seek(piece[1])
            return hashlib.sha256(file.read(_PIECE_BYTES)).digest()

    with ThreadPoolExecutor(4) as pool:
        # Many small files are quicker to hash than to hand to a thread.
        hashes = (pool.map if len(pieces) > len(files) else map)(hash_piece, pieces)
        return hashlib.sha256(b"".join(hashes)).hexdigest()


@functools.cache
def _source_hash() -> str:
    """Hash all of `toolkit.data`, since another version may prepare a file in another way."""
    return source_digest(Path(__file__).parents[1])


def _read(entry: Path) -> Dataset:
    """Load an entry, check it against its digest, and mark it as used now."""
    about = json.loads((entry / "about.json").read_bytes())
    arrays = {file.stem: np.asarray(np.load(file, "r")) for file in entry.glob("*.npy")}
    task, preparation = task_from_json(about["task"]), preparation_from_json(about["preparation"])
    examples = Examples.from_stored(arrays, task, preparation)
    examples = replace(examples, notes=tuple(about["notes"]), warnings=tuple(about["warnings"]))
    if (data := examples.dataset()).digest != about["digest"]:
        raise ValueError(f"{entry} is damaged")
    with suppress(OSError):
        os.utime(entry)
    return data


def _write(draft: Path, examples: Examples, data: Dataset) -> None:
    """Save the examples in the folder `draft`, with the digest that `_read` checks."""
    target = examples.target
    about = {
        "task": target.task.to_json(),
        "preparation": examples.preparation.to_json(),
        "notes": examples.notes + target.notes,
        "warnings": examples.warnings + target.warnings,
    }
    with ThreadPoolExecutor(1) as pool:
        digest = pool.submit(lambda: data.digest)
        for name, array in examples.stored_arrays().items():
            np.save(draft / f"{name}.npy", array)
    (draft / "about.json").write_text(json.dumps(about | {"digest": digest.result()}), "utf-8")


def _evict(newest: Path) -> None:
    """Remove what was used longest ago, and the drafts of processes that were killed."""
    room = MAX_BYTES
    for entry in sorted(newest.parent.iterdir(), key=lambda each: -each.stat().st_mtime):
        if entry.name.startswith("."):
            stale = time.time() - entry.stat().st_mtime > _DRAFT_SECONDS
        else:
            room -= sum(file.stat().st_size for file in entry.iterdir())
            stale = room < 0 and entry != newest
        if stale:
            shutil.rmtree(entry, ignore_errors=True)
