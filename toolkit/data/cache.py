"""Prepared examples on disk, under the hash of their files' content and their settings."""

import functools
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.data.dataset import Dataset, Examples
from toolkit.data.preparation import preparation_from_json
from toolkit.data.sequence_tasks import task_from_json
from toolkit.data.splits import Rows
from toolkit.data.targets import Target
from toolkit.errors import UserError
from toolkit.files import cache_folder

MAX_BYTES = 8 << 30
_PIECE_BYTES = 1 << 21
_DRAFT_SECONDS = 24 * 3600


def cached(
    files: Iterable[Path], settings: Mapping[str, Any], prepare: Callable[[], Examples]
) -> Dataset:
    """What `prepare` gives, from the cache if it has it. A damaged entry is made again."""
    files = list(files)
    before = _stamps(files)
    entry = cache_folder() / "data" / _key(files, settings)
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError, EOFError):
        examples, digest = _read(entry)
        if (data := examples.dataset()).digest == digest:
            with suppress(OSError):
                os.utime(entry)
            return data
    data = (examples := prepare()).dataset()
    # A cache that cannot be written costs time, and nothing else.
    with suppress(OSError):
        if examples.compact.nbytes <= MAX_BYTES and _stamps(files) == before:
            _write(entry, examples, data)
            _evict(entry)
    return data


def _stamps(files: list[Path]) -> list[tuple[int, int]]:
    return [(each.st_mtime_ns, each.st_size) for each in map(Path.stat, files)]


def _key(files: list[Path], settings: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(_code() + json.dumps(settings, sort_keys=True, default=repr).encode())
    for path in files:
        try:
            digest.update(_file_hash(path))
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.", "path") from error
    return digest.hexdigest()


def _file_hash(path: Path) -> bytes:
    """The pieces of a large file are hashed side by side."""

    def piece(start: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return hashlib.sha256(file.read(_PIECE_BYTES)).digest()

    starts = range(0, path.stat().st_size, _PIECE_BYTES)
    with ThreadPoolExecutor(4) as pool:
        pieces = pool.map(piece, starts) if len(starts) > 1 else map(piece, starts)
        return hashlib.sha256(b"".join(pieces)).digest()


@functools.cache
def _code() -> bytes:
    """Another version of the code may prepare the same file in another way."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).digest()


def _read(entry: Path) -> tuple[Examples, str]:
    about = json.loads((entry / "about.json").read_bytes())
    arrays = {file.stem: np.asarray(np.load(file, "r")) for file in entry.glob("*.npy")}
    rows = Rows(*(arrays[name] for name in Rows._fields))
    examples = Examples(
        arrays["compact"],
        preparation_from_json(about["preparation"]),
        Target(task_from_json(about["task"]), arrays["targets"], rows),
        arrays.get("weights"),
        tuple(about["notes"]),
        tuple(about["warnings"]),
    )
    return examples, about["digest"]


def _write(entry: Path, examples: Examples, data: Dataset) -> None:
    target, draft = examples.target, entry.with_name(f".{uuid.uuid4().hex}")
    arrays = {"compact": examples.compact, "targets": target.values, "weights": examples.weights}
    about = {
        "task": target.task.to_json(),
        "preparation": examples.preparation.to_json(),
        "notes": examples.notes + target.notes,
        "warnings": examples.warnings + target.warnings,
    }
    draft.mkdir(0o700, parents=True)  # It holds the user's data.
    try:
        with ThreadPoolExecutor(1) as pool:
            digest = pool.submit(lambda: data.digest)
            for name, array in (arrays | target.rows._asdict()).items():
                if array is not None:
                    np.save(draft / f"{name}.npy", array)
        (draft / "about.json").write_text(json.dumps(about | {"digest": digest.result()}))
        shutil.rmtree(entry, ignore_errors=True)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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
