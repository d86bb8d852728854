"""A composed config before it is validated, and the resolving of its interpolations."""

import copy
import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.conf import ConfigSourceInfo
from hydra.core.hydra_config import HydraConfig
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf

from toolkit.config.hydra_errors import as_user_errors
from toolkit.config.hydra_keys import rules
from toolkit.config.hydra_keys.rules import MODE, NUMBER, RUN_DIR, SWEEP_DIR
from toolkit.config.hydra_keys.settings import APP_NAME, JobSettings
from toolkit.config.merge import merged
from toolkit.config.overrides import Override, escaped, is_under
from toolkit.config.trust import CodeAccess, untrusted_error
from toolkit.errors import UserError, redacted
from toolkit.settings import Config, conform, dotted

_HARMLESS = ("hydra.job.name", "hydra.job.config")


@dataclass(frozen=True, eq=False)
class HydraFiles:
    """The values that the files of one composition give to Hydra's keys. Many drafts share it."""

    defaults: DictConfig
    """Hydra's own config, with the launcher's."""
    values: Config
    """The section `hydra` of all other files."""
    groups: dict[str, Any]
    """The options that were chosen for Hydra's groups, where not by default."""
    untrusted: frozenset[str]
    """The keys that the file of a run or a sweep sets, unless such files are trusted."""

    @property
    def given(self) -> Config:
        return self.groups | dotted({"hydra": self.values})

    def from_here(self, sources: Sequence[ConfigSource]) -> "HydraFiles":
        """The same values, as if they had been composed in the current working directory."""
        if self.defaults.runtime.cwd == (here := str(Path.cwd())):
            return self
        defaults = copy.deepcopy(self.defaults)
        found = [ConfigSourceInfo(x.path, x.scheme(), x.provider) for x in sources]
        defaults.runtime.cwd, defaults.runtime.config_sources = here, found
        return replace(self, defaults=defaults)


@dataclass(frozen=True)
class Draft:
    """A composed config that has not been validated. Its interpolations are still unresolved."""

    config: Config
    choices: dict[str, str]
    files: HydraFiles
    hydra: Config
    """The values that files and overrides give to Hydra's keys."""
    overrides: Sequence[Override]
    unchosen: frozenset[str] = frozenset()
    """The groups that have their default option, since nothing chose one."""

    @functools.cached_property
    def given(self) -> Config:
        """`hydra` by dotted keys, with the options that were chosen for Hydra's groups."""
        return self.files.groups | dotted({"hydra": self.hydra})

    @property
    def mode(self) -> str | None:
        """`hydra.mode`: RUN, MULTIRUN or None."""
        return None if self.given.get(MODE) is None else str(self.value_of(MODE).name)

    @functools.cached_property
    def references(self) -> set[str]:
        """The keys of Hydra's that the run's settings interpolate."""
        own = [self.config, self._job_section]
        return rules.references(own) if "${" in repr(own) else set()

    @property
    def follows_number(self) -> bool:
        """Whether a setting depends on `hydra.job.num`, which it may also read by `oc.select`."""
        texts = repr([self.config, self._job_section, self.given.get(RUN_DIR)])
        return NUMBER in self.references or ("${" in texts and "job.num" in texts)

    def require_supported(self) -> None:
        """Refuse those of Hydra's keys that would have no effect, or that need trust."""
        rules.require_supported(self.given)
        rules.require_known_by_now(self.references)
        typed = [each.key for each in self.overrides]
        for key in sorted(self.files.untrusted & self.given.keys()):
            if not is_under(key, *_HARMLESS, *typed):
                raise untrusted_error(f"sets {key}")

    @functools.cached_property
    def job(self) -> JobSettings:
        """The run's `hydra.job` settings and callbacks, resolved and checked."""
        self.require_supported()
        section = self._job_section
        if "${" in repr(section):
            JobSettings.from_config(section)  # Its messages are better than OmegaConf's.
            job = {name: self.value_of(f"hydra.job.{name}") for name in section.get("job", ())}
            section = {"job": job, "callbacks": self.value_of("hydra.callbacks")}
        settings = JobSettings.from_config(section)
        primary = self.files.defaults.job.config_name if settings.callbacks else APP_NAME
        return settings if primary == APP_NAME else replace(settings, config_name=primary)

    def resolved(self, without: Collection[str] = ()) -> Config:
        """The config with its interpolations resolved, but for the sections that are not wanted."""
        wanted = {key: value for key, value in self.config.items() if key not in without}
        if "${" not in repr(wanted):
            return wanted
        # As in Hydra, `${oc.env:…}` sees the job's variables.
        job = CodeAccess(environment=tuple(self.job.env_set.items()))
        with job.scope(), self._resolving(self._whole) as whole:
            return {key: _resolved(whole[key]) for key in wanted}

    def folder(self, key: str) -> str:
        """The value of `hydra.run.dir` or `hydra.sweep.dir`. Overriding the other is refused."""
        for each in self.overrides:
            if each.key in (RUN_DIR, SWEEP_DIR) and each.key not in (key, *self.references):
                kind = "sweeps and studies" if each.key == SWEEP_DIR else "single runs"
                raise UserError(f"is for {kind}. Use {key}.", each.key)
        self.require_supported()
        rules.require_known_by_now(rules.references(self.given.get(key)))
        return str(self.value_of(key))

    def value_of(self, key: str) -> Any:
        """The resolved value of one of Hydra's keys."""
        whole = self.as_omegaconf() if is_under(key, "hydra.launcher") else self._whole
        with self._resolving(whole):
            return _resolved(OmegaConf.select(whole, key, throw_on_missing=True))

    def with_hydra(self, values: Config) -> "Draft":
        """A copy with other values for some of Hydra's keys."""
        return replace(self, hydra=merged(self.hydra, values))

    def as_omegaconf(self) -> DictConfig:
        """The whole config as Hydra would give it to a job, with its `hydra` node."""
        lines = [each.text for each in self.overrides if not each.is_hydras]
        number = conform(self.given.get(NUMBER), int | None, NUMBER)
        if number is None and NUMBER in self.references:
            number = 0  # It stands in for a trial's number until the sweep has given that.
        job: Config = {} if number is None else {"num": number, "id": str(number)}
        dirname = JobSettings.from_config({"job": {"config": self._job.get("config")}}).dirname
        job["override_dirname"] = dirname.of(lines).replace("${", "{")
        filled = {"job": job, "overrides": {"task": escaped([*map(redacted, lines)])}}
        with as_user_errors():
            whole = OmegaConf.create(self.config)
            whole.hydra = self.files.defaults  # This copies it.
            whole.hydra.merge_with(_without_nulls(self.hydra), filled)
        return whole

    @functools.cached_property
    def _whole(self) -> DictConfig:
        """The config that values are read from, so that all see the same `${now:…}`.

        A trial's draft lacks the sweep's choice of a launcher, so it cannot take its settings.
        """
        own = {key: value for key, value in self.hydra.items() if key != "launcher"}
        return replace(self, hydra=own).as_omegaconf()

    @property
    def _job(self) -> Config:
        return job if isinstance(job := self.hydra.get("job"), dict) else {}

    @property
    def _job_section(self) -> Config:
        """The part of `hydra` that a run stores."""
        names = ("name", "env_set", "config")
        job = {name: self._job[name] for name in names if self._job.get(name) is not None}
        return {"job": job, "callbacks": self.hydra.get("callbacks")}

    @contextmanager
    def _resolving(self, whole: DictConfig) -> Iterator[DictConfig]:
        with as_user_errors():
            HydraConfig.instance().set_config(whole)  # For ${hydra:...}.
            yield whole


def _resolved(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def _without_nulls(values: Config, kept: Collection[str] = ("launcher",)) -> Config:
    """Hydra's keys less the nulls that stand for their defaults, which its types would refuse."""
    return {
        key: _without_nulls(x)
        if isinstance(x, dict) and key not in kept and "_target_" not in x
        else x
        for key, x in values.items()
        if x is not None or key == "output_subdir"
    }
