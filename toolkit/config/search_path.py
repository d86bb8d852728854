"""Where config files are found: `conf/` and `experiments/`, the user's before the built-in."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolkit.config.stored_config import as_experiment
from toolkit.errors import UserError
from toolkit.settings.limits import require_modest_yaml
from toolkit.system.files import BUILT_IN

_WHOLE_CONFIG = ("experiment/", "debug/")
_BY_PATH = "_path_"
_PARSED: dict[tuple[str, str, str], tuple[bytes, ConfigResult | None]] = {}


class ProjectSource(ConfigSource):
    """A folder's `conf/`, with its `experiments/` as the group `experiment`."""

    @staticmethod
    def scheme() -> str:
        return "project"

    def _places(self, config_path: str) -> list[Path]:
        group, _, rest = config_path.partition("/")
        experiments = [Path(self.path, "experiments", rest)] if group == "experiment" else []
        if experiments and rest.startswith(_BY_PATH):
            return [_file_of(rest)]
        return [*experiments, Path(self.path, "conf", config_path)]

    def _files(self, config_path: str) -> Iterator[Path]:
        stem = config_path.removesuffix(".yaml")
        files = (place for suffix in (".yaml", ".yml") for place in self._places(stem + suffix))
        return filter(Path.is_file, files)

    def file(self, config_path: str) -> Path:
        return next(self._files(config_path))

    def load_config(self, config_path: str) -> ConfigResult:
        text, config = _read(self.file(config_path))
        header = self._get_header_dict(text)
        if header["package"] is None and config_path.startswith(_WHOLE_CONFIG):
            header["package"] = "_global_"
        return ConfigResult(self.provider, self.full_path(), config, header)

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return any(place.is_dir() for place in self._places(config_path))

    def is_config(self, config_path: str) -> bool:
        return any(self._files(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        entries = [each for place in self._places(config_path) for each in place.glob("[!._]*")]
        names = set()
        if results_filter != ObjectType.GROUP:
            names |= {each.stem for each in entries if each.suffix in (".yaml", ".yml")}
        if results_filter != ObjectType.CONFIG:
            names |= {each.name for each in entries if each.is_dir()}
            names |= {"experiment"} if not config_path and self.is_group("experiment") else set()
        return sorted(names)


class ExtraSource(ProjectSource):
    """The folder of --config-dir: a project's, or as in Hydra one that holds the groups itself."""

    @staticmethod
    def scheme() -> str:
        return "config-dir"

    def _places(self, config_path: str) -> list[Path]:
        is_by_path = config_path.startswith(f"experiment/{_BY_PATH}")
        own = [] if is_by_path else [Path(self.path, config_path)]
        return [*own, *super()._places(config_path)]


class Repository(ConfigRepository):
    """Hydra's store of config files, with a cache: Hydra alone parses each several times a run."""

    def load_config(self, config_path: str) -> ConfigResult | None:
        source = self._find_object_source(config_path, ObjectType.CONFIG)
        is_hydras = config_path.startswith("hydra/")
        if is_hydras and source and source.provider in ("hydra", "schema"):
            content = b""
        # Hydra merges a user's own `hydra/` files without copying them, and so changes them.
        elif not is_hydras and isinstance(source, ProjectSource):
            content = source.file(config_path).read_bytes()
        else:
            return super().load_config(config_path)
        key = source.provider, source.path, config_path
        if key not in _PARSED or _PARSED[key][0] != content:
            _PARSED[key] = content, super().load_config(config_path)
        return _PARSED[key][1]

    def is_built_in(self, choices: Iterable[str]) -> bool:
        """Whether overrides such as `model='cnn'` can reach only built-in files."""
        *users, main = (each for each in self.get_sources() if isinstance(each, ProjectSource))
        if any(source.is_group("") or source.is_group("experiment") for source in users):
            return False
        paths = (line.replace("=", "/").replace("'", "") for line in choices)
        return all(_BY_PATH not in path and main.is_config(path) for path in paths)

    def _extract_defaults_list(self, config_path: str, cfg: Any) -> Any:
        """Hydra's step after reading a file. A run's config first becomes an experiment."""
        if config_path.startswith("experiment/") and {"format", "choices"} <= set(cfg):
            stored: Any = OmegaConf.to_container(cfg)
            cfg._set_value(as_experiment(stored, self.config_exists))
        return super()._extract_defaults_list(config_path, cfg)


def option_for(file: Path) -> str:
    """The experiment's name for a file at any path, whose dots and slashes Hydra would read."""
    return _BY_PATH + os.fsencode(file.parent.resolve() / file.name).hex()


def is_stored(option: str) -> bool:
    """Whether an experiment is a file in the folder of a run or a sweep, which may be anyone's."""
    if not option.startswith(_BY_PATH):
        return False
    return any(_file_of(option).with_name(name).is_file() for name in ("run.json", "sweep.json"))


def _file_of(option: str) -> Path:
    return Path(os.fsdecode(bytes.fromhex(Path(option).stem.removeprefix(_BY_PATH))))


def search_path(extra: str | None = None) -> ConfigSearchPathImpl:
    """The places to look in, in order: `extra`, the working directory, and the built-in files."""
    plugins = Plugins.instance().discover(SearchPathPlugin)
    for source in (ProjectSource, ExtraSource):
        SourcesRegistry.instance().register(source)
    path = ConfigSearchPathImpl()
    path.append("hydra", "pkg://hydra.conf")
    if extra is not None:
        if not Path(extra).is_dir():
            raise UserError(f"there is no folder '{extra}'.", "--config-dir")
        path.append("command-line", f"config-dir://{Path(extra).resolve()}")
    path.append("user", f"project://{Path.cwd()}")
    path.append("main", f"project://{BUILT_IN}")
    for plugin in plugins:
        plugin().manipulate_search_path(path)  # type: ignore[attr-defined]
    path.append("schema", "structured://")
    return path


def _read(file: Path) -> tuple[str, DictConfig]:
    content = file.read_bytes()
    try:
        utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("windows-1252", errors="replace")
    require_modest_yaml(text, file)
    try:
        config = OmegaConf.load(io.StringIO(text))
    except RecursionError as error:
        raise UserError(f"{file} is nested too deeply to be read.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Use plain spaces, not tabs or no-break spaces." if {*"\t\xa0"} & {*text} else ""
        raise UserError(f"{file}{line} is not valid YAML: {problem}.{hint}") from error
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise UserError(f"{file} cannot be read: {str(error).splitlines()[0]}") from error
    if not isinstance(config, DictConfig):
        raise UserError(f"{file} must hold `key: value` lines, and not a list.")
    return text, config
