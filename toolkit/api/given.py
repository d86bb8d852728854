"""Starting a run or a sweep on data from Python, which is first written into its folder."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from toolkit.api.overrides import lines_of
from toolkit.config.compose import Composer
from toolkit.config.overrides import Override, parse_sweep
from toolkit.data.given import DataFile, write_data
from toolkit.errors import UserError
from toolkit.storage import Folder, claim_folder
from toolkit.storage.given_data import GIVEN_DATA
from toolkit.sweep.space import as_interval
from toolkit.system.files import shown


@contextmanager
def with_data(lines: Sequence[str], data: Any, key: str, composer: Composer) -> Iterator[list[str]]:
    """Give the overrides that train on `data` in the folder that `key` names.

    If the block ends before the run or the sweep exists, nothing is left of the folder.
    """
    if data is None:
        yield list(lines)
        return
    pairs = (line.lstrip("+").partition("=") for line in lines)
    given = {name: text for name, _, text in pairs}
    if "data.path" in given:
        raise UserError("names a file, and data= gives other data. Leave one out.", "data.path")
    name = composer.draft(_fixed(lines, composer)).folder(key)
    missing = [
        each for each in (Path(name).expanduser().resolve() / "_").parents if not each.exists()
    ]
    folder = claim_folder(name, key)
    try:
        (folder / GIVEN_DATA).mkdir(exist_ok=True)
        own = _settings(write_data(data, folder / GIVEN_DATA), given)
        others = [line for line in lines if line.lstrip("+").partition("=")[0] not in (key, "data")]
        yield [*lines_of(own), *others, *lines_of({key: _as_path(folder)})]
    finally:
        if not Folder(folder).has_record():
            shutil.rmtree(folder / GIVEN_DATA, ignore_errors=True)
            for made in dict.fromkeys([*[folder] * (folder.name != Path(name).name), *missing]):
                with suppress(OSError):
                    made.rmdir()


def _fixed(lines: Sequence[str], composer: Composer) -> list[Override]:
    """The overrides that have one value, which are all that a folder's name can depend on."""
    discrete = (x for x in lines if not as_interval(*x.lstrip("+").partition("=")[::2]))
    axes = (parse_sweep(x, composer) for x in discrete if not x.lstrip("+").startswith("study."))
    return [axis[0] for axis in axes if len(axis) == 1]


def _settings(file: DataFile, given: dict[str, str]) -> dict[str, Any]:
    if given.get("data", file.option) != file.option:
        raise UserError(
            f"data= gives the data, which is read as data={file.option}. Leave it out.", "data"
        )
    settings: dict[str, Any] = {"data": file.option, "data.path": _as_path(Path(shown(file.path)))}
    if file.targets and "data.target" in given:
        raise UserError("y is the target. Leave this out, or give one DataFrame.", "data.target")
    if file.targets:
        settings["data.target"] = file.targets[0] if len(file.targets) == 1 else file.targets
    return settings


def _as_path(path: Path) -> str:
    return str(path).replace("${", "\\${")
