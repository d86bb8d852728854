"""The files of one run."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from toolkit.errors import UserError
from toolkit.files import read_json, write_atomically, write_json

FORMAT = 1


@dataclass(frozen=True)
class Result:
    """How a run ended. `metrics` are those of its best checkpoint, and `path` is its folder."""

    path: Path
    status: str
    steps: int = 0
    best_step: int | None = None
    weights_sha256: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.journal = path / "metrics.jsonl"

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.safetensors"

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_atomically(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def read_config(self) -> dict[str, Any]:
        config: dict[str, Any] = yaml.safe_load(self.config.read_bytes())
        return config

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        write_json(self.path / f"{name}.json", {"format": FORMAT, **content})

    def read(self, name: str) -> dict[str, Any]:
        """The content of `<name>.json`, which is empty if there is no such file."""
        file = self.path / f"{name}.json"
        content: dict[str, Any] = read_json(file) if file.exists() else {}
        content.pop("format", None)
        return content

    def write_result(self, result: Result) -> None:
        self.write("result", {key: value for key, value in asdict(result).items() if key != "path"})

    def read_result(self) -> Result:
        return Result(self.path, **self.read("result"))


def check_free(path: Path, key: str) -> None:
    """Refuse a folder whose contents a run would overwrite or mix with."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} is already in use. Choose a new or an empty folder.", key)


def claim(path: Path, key: str, exact: bool) -> Path:
    """Make the folder. If it is taken and need not be `exact`, make one with a number added."""
    try:
        if exact:
            check_free(path, key)
            path.mkdir(parents=True, exist_ok=True)
            return path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        numbered = (path.with_name(f"{path.name}_{number}") for number in itertools.count(2))
        return next(filter(_made, itertools.chain([path], numbered))).resolve()
    except OSError as error:
        raise UserError(
            f"cannot make {path}: {error.strerror}. Choose another folder.", key
        ) from error


def _made(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True
