"""Hydra's composition, with the rules that keep settings from leaking between choices."""

import functools
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.default_element import ResultDefault
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolkit.config import arithmetic
from toolkit.config.merge import overlay, overridden
from toolkit.config.overrides import Override, parse
from toolkit.config.presets import Presets
from toolkit.config.search_path import Repository, option_for, search_path
from toolkit.config.stored_config import STORED, without_choices
from toolkit.errors import UnusedKeyError, UserError, nearest, suggest
from toolkit.settings import Config, dotted, spelled

COMPONENTS = ("data", "model", "loss", "optimizer", "scheduler", "backend")
GROUPS = (*COMPONENTS, "experiment", "debug")
LAUNCHER_KEYS = ("hydra/launcher", "hydra.launcher")
FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
Choices = Mapping[str, str]
_DEFAULTS = {"data": "digits", "model": "mlp", "loss": "cross_entropy", "scheduler": "cosine"}
_BACKENDS = ("numpy", "cupy")
_DATA_FOR_LOSS = {"ctc": "digit_lines"} | dict.fromkeys(
    ("poisson", "tweedie", "quantile", "gaussian_nll"), "diabetes"
)
_BRACKETS = "Inside ${…}, put brackets in quotes and powers as **, as in ${calc:'sqrt(2)**-8'}."
_CHOICE_IN_FILE = (
    "In a file, an option is chosen under `defaults:`, with a line like `- override /{}: {}`."
)


@dataclass(frozen=True)
class Draft:
    """A composed config that has not been validated. Its interpolations are still unresolved."""

    config: Config
    choices: dict[str, str]
    hydra: DictConfig
    """Hydra's own config. It is shared with other drafts, and is still without the overrides."""
    overrides: Sequence[Override]
    unchosen: frozenset[str] = frozenset()
    """The groups that have their default option, since nothing chose one."""

    def as_omegaconf(self) -> DictConfig:
        """The whole config as Hydra would give it to a job, with its `hydra` node."""
        with _as_user_errors():
            whole = OmegaConf.create(self.config)
            whole.hydra = self.hydra  # This copies it.
            texts = [x.text.replace("${", "{") for x in self.overrides if not x.is_under("hydra")]
            whole.hydra.overrides.task = texts
            whole.hydra.job.override_dirname = ",".join(sorted(texts))
            for each in self.overrides:
                if each.is_under("hydra"):
                    OmegaConf.update(whole, each.key, each.value)
        return whole

    def resolved(self, without: Collection[str] = ()) -> Config:
        """The config with its interpolations resolved, but for the sections that are not wanted."""
        wanted = {key: value for key, value in self.config.items() if key not in without}
        if "${" not in repr(wanted):
            return wanted
        with self._resolving() as whole:
            nodes = {key: whole[key] for key in wanted}
            return {
                key: _plain(node, resolve=True) if OmegaConf.is_config(node) else node
                for key, node in nodes.items()
            }

    def folder(self, key: str) -> str:
        """The value of one of the `FOLDER_KEYS`. It refuses an override of the other one."""
        for each in self.overrides:
            if each.key in FOLDER_KEYS and each.key != key:
                kind = "sweeps and studies" if each.key == "hydra.sweep.dir" else "single runs"
                raise UserError(f"is for {kind}. Use {key}.", each.key)
        with self._resolving() as whole:
            return str(OmegaConf.select(whole, key))

    @contextmanager
    def _resolving(self) -> Iterator[DictConfig]:
        whole = self.as_omegaconf()
        with _as_user_errors():
            HydraConfig.instance().set_config(whole)  # For ${hydra:...}.
            yield whole


class Composer(ConfigLoaderImpl):
    """The config loader. Hydra composes the files once for each set of choices, and the values of
    overrides are then set on plain dicts.

    `shown_defaults` takes the place of `draft`'s `defaults` for Hydra's own flags, such as --cfg.
    """

    def __init__(
        self,
        primary: str = "toolkit",
        config_dir: str | None = None,
        shown_defaults: Choices | None = None,
    ) -> None:
        setup_globals()
        arithmetic.register()
        version.setbase("1.3")
        JobRuntime().set("name", "toolkit")
        super().__init__(search_path(config_dir))
        self.repository, self.primary = Repository(self.config_search_path), primary
        self.config_dir = None if config_dir is None else str(Path(config_dir).resolve())
        self.shown_defaults = shown_defaults
        self._composed = functools.cache(self._compose)
        self._choices = functools.cache(self._choose)
        self.layers = functools.cache(self._layers)
        self.presets: Presets = functools.cache(self._preset)

    def draft(self, overrides: Sequence[Override], defaults: Choices | None = None) -> Draft:
        """Compose a config. `defaults` has the option to take for a group that nothing chooses."""
        defaults = {**_DEFAULTS, **(defaults or {})}
        picks = {each.key: each for each in overrides if self._is_group(each.key)}
        values = [x for x in overrides if x.key not in picks and not x.is_under("hydra")]
        lines = tuple(filter(None, (self._choice_line(each, defaults) for each in picks.values())))
        with _as_user_errors():
            chosen = self._choices(lines)
            defaults["data"] = _DATA_FOR_LOSS.get(chosen.get("loss", ""), "digits")
            lines += tuple(f"{group}={x}" for group, x in defaults.items() if not chosen.get(group))
            config, hydra = self._composed(lines, tuple(defaults.items()))
        made = _plain(hydra.runtime.choices)
        choices = {group: name for group in GROUPS if (name := made.get(group))}
        named = picks["experiment"].value if "experiment" in picks else None
        if isinstance(named, list) or (named is not None and self._file(str(named))):
            choices["experiment"] = spelled(named)
        unchosen = frozenset(group for group in defaults if not chosen.get(group))
        config, choices = self._with_named_backend(config, choices, "backend" in picks)
        return Draft(overridden(config, values), choices, hydra, overrides, unchosen)

    def load_configuration(
        self, config_name: str | None, overrides: list[str], *_: Any, **__: Any
    ) -> DictConfig:
        """The config that Hydra's own flags and its tab completion see."""
        return self.draft([parse(line) for line in overrides], self.shown_defaults).as_omegaconf()

    def options(self, group: str) -> list[str]:
        """The options of a group, with those in subfolders, such as `bench/tiny`."""
        below = self.repository.get_group_options(group, ObjectType.GROUP)
        nested = [f"{sub}/{name}" for sub in below for name in self.options(f"{group}/{sub}")]
        return self.repository.get_group_options(group) + nested

    def has_option(self, group: str, name: str) -> bool:
        """Whether `group=name` is a choice that can be made."""
        is_file = group == "experiment" and self._file(name) is not None
        return is_file or self.repository.config_exists(f"{group}/{_option(name, group)}")

    def _preset(self, group: str, name: str) -> Config:
        """One option's settings, for a component that is named inside another."""
        whole: dict[str, Config] = functools.reduce(overlay, self.layers(group, name))
        return whole.get(group, {})

    def _layers(self, group: str, name: str) -> list[Config]:
        """The files of an option: those in its defaults list, and then its own."""
        self._require_option(group, name, "")
        with _as_user_errors(), warnings.catch_warnings():
            # Hydra takes the option for a primary config, of which alone it asks a `_self_`.
            warnings.filterwarnings("ignore", ".*missing `_self_`")
            listed = create_defaults_list(self.repository, f"{group}/{name}", [], False, False)
            loaded = [self._load_single_config(each, self.repository) for each in listed.defaults]
        return [_plain(each.config) for each in loaded]

    def _with_named_backend(
        self, config: Config, choices: dict[str, str], is_picked: bool
    ) -> tuple[Config, dict[str, str]]:
        """The config and the choices, where a file's `backend.name` chooses that option.

        `is_picked` means that an override chose the option. That wins, and the file's settings go.
        """
        section, option = config.get("backend"), choices.get("backend")
        name = section.get("name") if isinstance(section, dict) else option
        if name == option or name not in _BACKENDS or option not in _BACKENDS:
            return config, choices
        usual = self.presets("backend", option)
        if is_picked:
            return config | {"backend": usual}, choices
        own = {key: x for key, x in config["backend"].items() if (key, x) not in usual.items()}
        return config | {"backend": self.presets("backend", name) | own}, choices | {
            "backend": name
        }

    def _is_group(self, key: str) -> bool:
        return key in GROUPS or ("/" in key and self.repository.group_exists(key))

    def _choice_line(self, override: Override, defaults: Choices) -> str | None:
        """The override as Hydra takes it. A null stands for the group's default."""
        group, name = override.key, override.value
        if name is None and group in (*defaults, "experiment", "debug"):
            return f"{group}='{defaults[group]}'" if group in defaults else None
        if group == "experiment" and isinstance(name, list) and name:
            return f"{group}=[{','.join(self._quoted_option(group, each) for each in name)}]"
        return f"{group}={self._quoted_option(group, name)}"

    def _quoted_option(self, group: str, name: Any) -> str:
        if group == "experiment" and (file := self._file(str(name))):
            return f"'{option_for(file)}'"
        name = "null" if name is None else _option(str(name), group)
        self._require_option(group, name, group)
        return f"'{name}'"

    def _file(self, name: str) -> Path | None:
        """The experiment file that a name points to by its path or its run's folder, if it does."""
        if os.path.isfile(Path(name, "run.json")):
            return Path(name, "config.yaml")
        is_file = name.endswith((".yaml", ".yml")) and os.path.isfile(name)
        is_option = self.repository.config_exists(f"experiment/{_option(name, 'experiment')}")
        return (
            Path(name) if is_file and (not is_option or Path(name).name == "config.yaml") else None
        )

    def _require_option(self, group: str, name: str, key: str) -> None:
        if not self.repository.config_exists(f"{group}/{name}"):
            hint, module = suggest(name, self.options(group)), name.partition(".")[0]
            if group == "data" and "." in name:
                hint = f"For a file, write data=table data.path={name} data.target=COLUMN."
            elif group in ("data", "model", "loss", "scheduler") and os.path.isfile(f"{module}.py"):
                hint = f"For your own code in {module}.py, write {group}._target_={module}.NAME."
            elif group == "hydra/launcher" and name.startswith(("joblib", "submitit")):
                hint = f"Install it: pip install hydra-{name.partition('_')[0]}-launcher"
            elif group == "scheduler" and name.lower() == "none":
                hint = "For a rate that never changes, write scheduler=constant."
            raise UserError(f"there is no {group} '{name}'. {hint}", key)

    def _choose(self, lines: tuple[str, ...]) -> dict[str, Any]:
        listed = self.compute_defaults_list(self.primary, list(lines), RunMode.RUN)
        return dict(listed.overrides.known_choices)

    def _compose(
        self, lines: tuple[str, ...], defaults: tuple[tuple[str, str], ...]
    ) -> tuple[Config, DictConfig]:
        """The job's config and Hydra's own, for one set of choices."""

        def replaced_groups(experiment: str) -> set[str]:
            own, now = self._choices((f"experiment='{experiment}'",)), self._choices(lines)
            return {x for x in COMPONENTS if (own.get(x) or dict(defaults).get(x)) != now.get(x)}

        merger = _Merger(self, replaced_groups)
        whole = merger.load_configuration(self.primary, list(lines), RunMode.RUN)
        return {key: value for key, value in _plain(whole).items() if key != "hydra"}, whole.hydra


class _Merger(ConfigLoaderImpl):
    """Hydra's loader for one composition, which merges the job's files with `overlay`.

    An experiment's settings for a group are left out if the group is among its `replaced_groups`:
    those that now have another option than the one that the experiment was written for.
    """

    def __init__(self, composer: Composer, replaced_groups: Callable[[str], set[str]]) -> None:
        self.config_search_path, self.repository = composer.config_search_path, composer.repository
        self._replaced_groups = replaced_groups

    def _compose_config_from_defaults_list(
        self, defaults: list[ResultDefault], repo: IConfigRepository
    ) -> DictConfig:
        hydras = [each for each in defaults if (each.config_path or "").startswith("hydra/")]
        whole = super()._compose_config_from_defaults_list(hydras, repo)
        config: Config = {}
        for default in defaults:
            if default not in hydras:
                group, _, name = (default.config_path or "").partition("/")
                stale = self._replaced_groups(name) if group == "experiment" else set()
                layer = _plain(self._load_single_config(default, repo).config)
                if layer.pop(STORED, False):
                    config = without_choices(config, stale)
                _check_layer(layer)
                config = overlay(config, {key: x for key, x in layer.items() if key not in stale})
        whole.merge_with(config)
        return whole


def _option(name: str, group: str) -> str:
    """The option of a group that a name stands for, which may be its file's path."""
    name = name.removesuffix(".yaml").removesuffix(".yml")
    return name.removeprefix("experiments/").removeprefix(f"conf/{group}/")


def _check_layer(layer: Config) -> None:
    """Refuse what a file means as a choice, and those keys of Hydra's that would do nothing."""
    for group in GROUPS:
        value = layer.get(group)
        if isinstance(value, str) and re.fullmatch(r"[\w/-]+", value):
            problem = f"expected a mapping of settings, got '{value}'."
            raise UserError(f"{problem} {_CHOICE_IN_FILE.format(group, value)}", group)
    for key, value in dotted({"hydra": layer.get("hydra") or {}}).items():
        is_read = key in FOLDER_KEYS or key.startswith(("hydra.searchpath", "hydra.launcher"))
        if value not in (None, []) and not is_read:
            raise UserError(
                f"would have no effect. Of Hydra's keys, only {' and '.join(FOLDER_KEYS)} do.", key
            )


def _plain(node: Any, resolve: bool = False) -> Config:
    config: Any = OmegaConf.to_container(node, resolve=resolve)
    return config  # type: ignore[no-any-return]


@contextmanager
def _as_user_errors() -> Iterator[None]:
    """Turn the exceptions of Hydra and OmegaConf into one-line user errors."""
    try:
        yield
    except MissingConfigException as error:
        name = (error.missing_cfg_file or "").rpartition("/")[2]
        hint = f" {suggest(name, error.options)}" if error.options else ""
        raise UserError(_worded(str(error).splitlines()[0]) + hint) from error
    except RecursionError as error:
        problem = (
            "a file includes itself through its defaults list, or a value is nested too deeply"
        )
        raise UserError(f"{problem}. Remove that.") from error
    except OmegaConfBaseException as error:
        if missing := re.search(r"Missing mandatory value: (\S+)", str(error)):
            problem = "is required. Set it on the command line or in an experiment."
            raise UserError(problem, missing[1]) from error
        kind = UnusedKeyError if isinstance(error, AttributeError | KeyError) else UserError
        # OmegaConf puts this before the message of a resolver.
        problem = re.sub(
            r"^\w+ raised while resolving interpolation: (?=cannot calc|')", "", str(error)
        )
        hint = f" {_BRACKETS}" if problem.startswith("token recognition") else ""
        raise kind(f"{problem.splitlines()[0]}.{hint}", str(error.full_key or "")) from error
    except (HydraException, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(_worded(str(error) or str(error.__cause__))) from error


def _worded(message: str) -> str:
    """Hydra's message on one line, with the line that a faulty defaults list needs."""
    message = " ".join(message.split()).rstrip(".")
    # Hydra's own advice leaves out the slash, without which an experiment's override fails.
    message = message.partition(". To override a value use")[0] + "."
    if wrong := re.search(r"(?:not override '|values for |not \w+ 'experiment/)([^'.]+)", message):
        named = (nearest(word, GROUPS) for word in re.findall(r"\w+", wrong[1]))
        if group := next((each for each in named if each not in (None, "experiment")), None):
            return f"{message} {_CHOICE_IN_FILE.format(group, 'NAME')}"
    return message
