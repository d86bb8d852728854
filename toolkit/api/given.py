"""Starting a run or a sweep on data from Python, which is first written into its folder."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from toolkit.api.overrides import lines_of
from toolkit.config.compose import Composer
from toolkit.config.overrides import Override, parse_sweep
from toolkit.data.given import DataFile, write_data
from toolkit.errors import UserError
from toolkit.storage import Folder, claim_folder
from toolkit.storage.given_data import GIVEN_DATA, named_by_content
from toolkit.sweep.override_lines import key_and_text, key_of
from toolkit.sweep.search.space import as_interval
from toolkit.system.files import shown


@contextmanager
def with_data(lines: Sequence[str], data: Any, key: str, composer: Composer) -> Iterator[list[str]]:
    """Write `data` into the new folder that `key` names, and yield the overrides that use it."""
    if data is None:
        yield list(lines)
        return
    given = dict(map(key_and_text, lines))
    if "data.path" in given:
        raise UserError("names a file, and data= gives other data. Leave one out.", "data.path")
    with _new_folder(composer.draft(_fixed(lines, composer)).folder(key), key) as folder:
        own = _settings(write_data(data, folder / GIVEN_DATA), given)
        others = [line for line in lines if key_of(line) not in (key, "data")]
        yield [*lines_of(own), *others, *lines_of({key: _as_path(folder)})]


@contextmanager
def _new_folder(name: str, key: str) -> Iterator[Path]:
    """Create a folder with a place for data. If no run starts there, it is removed again."""
    wanted = Path(name).expanduser().resolve()
    existed = {each for each in (wanted, *wanted.parents) if each.exists()}
    folder = claim_folder(name, key)
    try:
        (folder / GIVEN_DATA).mkdir()
    except FileExistsError:
        problem = f"{shown(folder)} is already in use. Choose a new or an empty folder."
        raise UserError(problem, key) from None
    try:
        yield folder
    finally:
        if not Folder(folder).has_record():
            shutil.rmtree(folder / GIVEN_DATA)
            with suppress(OSError):  # Only what is empty can be removed.
                for made in (each for each in (folder, *folder.parents) if each not in existed):
                    made.rmdir()


def _fixed(lines: Sequence[str], composer: Composer) -> list[Override]:
    """The overrides that have one value, which are all that a folder's name can depend on."""
    of_runs = (x for x in lines if not key_of(x).startswith("study."))
    axes = (parse_sweep(x, composer) for x in of_runs if not as_interval(*key_and_text(x)))
    return [axis[0] for axis in axes if len(axis) == 1]


def _settings(file: DataFile, given: Mapping[str, str]) -> dict[str, Any]:
    if given.get("data", file.option) != file.option:
        problem = f"data= gives the data, which is read as data={file.option}. Leave it out."
        raise UserError(problem, "data")
    path = _as_path(Path(shown(named_by_content(file.path))))
    settings: dict[str, Any] = {"data": file.option, "data.path": path}
    if file.targets and "data.target" in given:
        raise UserError("y is the target. Leave this out, or give one DataFrame.", "data.target")
    if file.targets:
        settings["data.target"] = file.targets[0] if len(file.targets) == 1 else file.targets
    elif file.option == "table" and not {"data.target", "experiment", "study.tasks"} & {*given}:
        example = '{"data.target": "price"}'
        raise UserError(f"is required. Name the column to predict, as in {example}.", "data.target")
    return settings


def _as_path(path: Path) -> str:
    return str(path).replace("${", "\\${")
