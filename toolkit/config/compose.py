"""Hydra's composition, with the rules that keep settings from leaking between choices."""

import functools
import os
import re
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import IConfigRepository
from hydra._internal.defaults_list import Overrides, create_defaults_list
from hydra.core.default_element import ResultDefault
from hydra.core.object_type import ObjectType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from toolkit.config import arithmetic
from toolkit.config.draft import Draft, HydraFiles
from toolkit.config.hydra_errors import CHOICE_IN_FILE, as_user_errors
from toolkit.config.merge import merged, overlay, overridden, with_flat_params
from toolkit.config.overrides import Override, parse
from toolkit.config.presets import Presets
from toolkit.config.search_path import Repository, is_stored, option_for, search_path
from toolkit.config.stored_config import COMPONENTS, STORED, without_choices
from toolkit.errors import UserError, suggest
from toolkit.settings import Config, dotted, spelled

GROUPS = (*COMPONENTS, "experiment", "debug")
Choices = Mapping[str, str]
_LAUNCHER, _CALLBACKS = "hydra/launcher", "hydra/callbacks"
_DEFAULTS = {"data": "digits", "model": "mlp", "loss": "cross_entropy", "scheduler": "cosine"}
_BACKENDS = ("numpy", "cupy")
_DATA_FOR_LOSS = {"ctc": "digit_lines"} | dict.fromkeys(
    ("poisson", "tweedie", "quantile", "gaussian_nll"), "diabetes"
)
_SHARED: dict[Hashable, Any] = {}
_T = TypeVar("_T")


class Composer(ConfigLoaderImpl):
    """The config loader. Hydra composes the files once for each set of choices, and the values of
    overrides are then set on plain dicts.

    `shown_defaults` takes the place of `draft`'s `defaults` for Hydra's own flags, such as --cfg.
    With `trust_code`, a run that is named as the experiment brings its callbacks and variables.
    """

    repository: Repository

    def __init__(
        self,
        primary: str = "toolkit",
        config_dir: str | None = None,
        shown_defaults: Choices | None = None,
        trust_code: bool = False,
    ) -> None:
        setup_globals()
        arithmetic.register()
        version.setbase("1.3")
        JobRuntime().set("name", "toolkit")
        super().__init__(search_path(config_dir))
        self.repository, self.primary = Repository(self.config_search_path), primary
        self.config_dir = None if config_dir is None else str(Path(config_dir).resolve())
        self.shown_defaults, self.trust_code = shown_defaults, trust_code
        self._composed = functools.cache(self._compose_here)
        self._listed = functools.cache(functools.partial(self._shared, self._list))
        self.layers = functools.cache(self._layers)
        self.presets: Presets = functools.cache(self._preset)

    def draft(self, overrides: Sequence[Override], defaults: Choices | None = None) -> Draft:
        """Compose a config. `defaults` has the option to take for a group that nothing chooses.

        Without them the options are not final, so `~key=value` deletes whatever value it finds.
        """
        if defaults is None:
            overrides = [replace(each, expected=None) for each in overrides]
        defaults = {**_DEFAULTS, **(defaults or {})}
        picks = {each.key: each for each in overrides if self.is_group(each.key)}
        values = [each for each in overrides if each.key not in picks]
        for each in picks.values():
            if each.expected is not None:
                self._require_chosen(each, [x for x in overrides if x is not each], defaults)
        lines = tuple(filter(None, (self._choice_line(each, defaults) for each in picks.values())))
        with as_user_errors():
            chosen = self._choices(lines)
            defaults["data"] = _DATA_FOR_LOSS.get(chosen.get("loss", ""), "digits")
            lines += tuple(f"{group}={x}" for group, x in defaults.items() if not chosen.get(group))
            config, files = self._composed(lines, tuple(defaults.items()))
        made = _plain(files.defaults.runtime.choices)
        choices = {group: name for group in GROUPS if (name := made.get(group))}
        named = picks["experiment"].value if "experiment" in picks else None
        if isinstance(named, list) or (named is not None and self._file(str(named))):
            choices["experiment"] = spelled(named)
        unchosen = frozenset(group for group in defaults if not chosen.get(group))
        config, choices = self._with_named_backend(config, choices, "backend" in picks)
        config = overridden(config | {"hydra": files.values}, values)
        _check_layer(own := {"hydra": config.pop("hydra", None)})
        hydra = with_flat_params(own["hydra"] or {})
        return Draft(config, choices, files, hydra, overrides, unchosen)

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

    def is_group(self, key: str) -> bool:
        """Whether an override of this key chooses a file."""
        is_nested = "/" in key and (key.startswith("hydra/") or self.repository.group_exists(key))
        return key in GROUPS or is_nested

    def _preset(self, group: str, name: str) -> Config:
        """One option's settings, for a component that is named inside another."""
        whole: dict[str, Config] = functools.reduce(overlay, self.layers(group, name))
        return whole.get(group, {})

    def _layers(self, group: str, name: str) -> list[Config]:
        """The files of an option: those in its defaults list, and then its own."""
        self._require_option(group, name, "")
        with as_user_errors(), warnings.catch_warnings():
            # Hydra takes the option for a primary config, of which alone it asks a `_self_`.
            warnings.filterwarnings("ignore", ".*missing `_self_`")
            listed = create_defaults_list(self.repository, f"{group}/{name}", [], False, False)
            loaded = [self._load_single_config(each, self.repository) for each in listed.defaults]
        return [_plain(each.config) for each in loaded]

    def _with_named_backend(
        self, config: Config, choices: dict[str, str], is_picked: bool
    ) -> tuple[Config, dict[str, str]]:
        """Switch the `backend` option to the one that a file's `backend.name` names.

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
        section = self.presets("backend", name) | own
        return config | {"backend": section}, choices | {"backend": name}

    def _require_chosen(self, removal: Override, others: list[Override], defaults: Choices) -> None:
        """Refuse `~group=option` if the group has another option."""
        draft = self.draft(others, defaults)
        made = _plain(draft.files.defaults.runtime.choices) | draft.choices
        removal.require_expected(made.get(removal.key))

    def _choice_line(self, override: Override, defaults: Choices) -> str | None:
        """The override as Hydra takes it. A null stands for the group's default."""
        group, name = override.key, override.value
        if name is None and group in (*defaults, "experiment", "debug"):
            return f"{group}='{defaults[group]}'" if group in defaults else None
        if group == _CALLBACKS and not name:
            return f"{group}=[]"
        if group in ("experiment", _CALLBACKS) and isinstance(name, list) and name:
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
            elif group == _LAUNCHER and name.startswith(("joblib", "submitit")):
                hint = f"Install it: pip install hydra-{name.partition('_')[0]}-launcher"
            elif group == "hydra/sweeper":
                hint = "For a search, use toolkit tune."
            elif group == "scheduler" and name.lower() == "none":
                hint = "For a rate that never changes, write scheduler=constant."
            raise UserError(f"there is no {group} '{name}'. {hint}", key)

    def _shared(self, compute: Callable[..., _T], lines: tuple[str, ...], *rest: Hashable) -> _T:
        """Call `compute`, only once in a process if built-in files alone decide its result.

        Hydra takes 0.3 s over a run's files, which each fit of an estimator would pay again.
        """
        if not self.repository.is_built_in(lines):
            return compute(lines, *rest)
        if (key := (compute.__name__, self.primary, lines, rest)) not in _SHARED:
            _SHARED[key] = compute(lines, *rest)
        return cast(_T, _SHARED[key])

    def _compose_here(
        self, lines: tuple[str, ...], defaults: tuple[tuple[str, str], ...]
    ) -> tuple[Config, HydraFiles]:
        config, files = self._shared(self._compose, lines, defaults)
        return config, files.from_here(self.repository.get_sources())

    def _list(self, lines: tuple[str, ...]) -> Overrides:
        return self.compute_defaults_list(self.primary, list(lines), RunMode.RUN).overrides

    def _choices(self, lines: tuple[str, ...]) -> dict[str, Any]:
        return self._listed(lines).known_choices

    def _compose(
        self, lines: tuple[str, ...], defaults: tuple[tuple[str, str], ...]
    ) -> tuple[Config, HydraFiles]:
        """The job's config and Hydra's own, for one set of choices."""

        def replaced_groups(experiment: str) -> set[str]:
            own, now = self._choices((f"experiment='{experiment}'",)), self._choices(lines)
            stale = {x for x in COMPONENTS if (own.get(x) or dict(defaults).get(x)) != now.get(x)}
            return stale if own[_LAUNCHER] in ("basic", now[_LAUNCHER]) else {*stale, _LAUNCHER}

        merger = _Merger(self, replaced_groups)
        whole = merger.load_configuration(self.primary, list(lines), RunMode.RUN)
        picked = self._listed(lines).override_choices
        groups = {group: name for group, name in picked.items() if group.startswith("hydra/")}
        untrusted = frozenset(() if self.trust_code else merger.stored_keys)
        files = HydraFiles(whole.hydra, merger.hydra, groups, untrusted)
        return {key: value for key, value in _plain(whole).items() if key != "hydra"}, files


class _Merger(ConfigLoaderImpl):
    """Hydra's loader for one composition, which merges the job's files with `overlay`.

    An experiment's settings for a group are left out if the group is among its `replaced_groups`:
    those that now have another option than the one that the experiment was written for.
    What the files say of Hydra's keys is kept apart in `hydra`, with the `stored_keys` among them
    that come from the folder of a run or a sweep.
    """

    def __init__(self, composer: Composer, replaced_groups: Callable[[str], set[str]]) -> None:
        self.config_search_path, self.repository = composer.config_search_path, composer.repository
        self._replaced_groups = replaced_groups
        self.hydra: Config = {}
        self.stored_keys: set[str] = set()

    def _compose_config_from_defaults_list(
        self, defaults: list[ResultDefault], repo: IConfigRepository
    ) -> DictConfig:
        hydras = [each for each in defaults if _is_hydras(each.config_path or "", repo)]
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
                if own := _hydra_section(layer, _LAUNCHER in stale):
                    # The built-in folders are defaults, also for a file of the group hydra/output.
                    is_usual = default.config_path == "toolkit"
                    layer["hydra"] = merged(own, config.get("hydra") or {}) if is_usual else own
                    if group == "experiment" and is_stored(name):
                        self.stored_keys |= dotted({"hydra": own}).keys()
                config = overlay(config, {key: x for key, x in layer.items() if key not in stale})
        self.hydra = config.pop("hydra", None) or {}
        whole.merge_with(config)
        return whole


def _hydra_section(layer: Config, has_stale_launcher: bool) -> Config:
    """Take the section `hydra` out of a file, less the search path, which Hydra has read."""
    dropped = ("searchpath", "launcher") if has_stale_launcher else ("searchpath",)
    section = with_flat_params(layer.pop("hydra", None) or {})
    return {key: value for key, value in section.items() if key not in dropped}


def _is_hydras(path: str, repository: IConfigRepository) -> bool:
    """Whether a file is Hydra's own or a launcher's, which has the types of its settings."""
    if not path.startswith("hydra/"):
        return False
    loaded = repository.load_config(path)
    return path.startswith(f"{_LAUNCHER}/") or (loaded is not None and loaded.provider == "hydra")


def _option(name: str, group: str) -> str:
    """The option of a group that a name stands for, which may be its file's path."""
    name = name.removesuffix(".yaml").removesuffix(".yml")
    return name.removeprefix("experiments/").removeprefix(f"conf/{group}/")


def _check_layer(layer: Config) -> None:
    """Refuse `model: cnn`, which belongs in a defaults list, and a `hydra` that is no mapping."""
    for group in GROUPS:
        value = layer.get(group)
        if isinstance(value, str) and re.fullmatch(r"[\w/-]+", value):
            problem = f"expected a mapping of settings, got '{value}'."
            raise UserError(f"{problem} {CHOICE_IN_FILE.format(group, value)}", group)
    if not isinstance(hydra := layer.get("hydra") or {}, dict):
        raise UserError(f"expected a mapping of settings, got {hydra!r}.", "hydra")


def _plain(node: Any) -> Config:
    config: Any = OmegaConf.to_container(node)
    return config  # type: ignore[no-any-return]
