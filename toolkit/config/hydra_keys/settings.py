"""Hydra's keys once they are resolved: plain values that a run or a sweep stores."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from toolkit.config.components import read_section, require_mapping
from toolkit.errors import UserError, redacted, under
from toolkit.settings import Config, conform

APP_NAME = "toolkit"
"""The name of a job, and of the primary config, unless another is given."""


# Left out of `override_dirname`: free text, and the file that holds data given in Python.
_NOT_IN_NAMES = re.compile(r"[+~]*(tracking\.(description|tags)\b|data\.path=.*\bgiven-data/)")


@dataclass(frozen=True)
class OverrideDirname:
    """`hydra.job.config.override_dirname`: how a job's overrides are joined into a name."""

    kv_sep: str = "="
    item_sep: str = ","
    exclude_keys: list[str] | None = None

    def of(self, lines: Iterable[str]) -> str:
        """The value of `hydra.job.override_dirname` for a job's own overrides."""
        excluded = self.exclude_keys or ()
        kept = (x for x in lines if x.lstrip("+~").partition("=")[0] not in excluded)
        kept = (x for x in kept if not _NOT_IN_NAMES.match(x))
        return self.item_sep.join(sorted(map(redacted, kept))).replace("=", self.kv_sep)


@dataclass(frozen=True)
class JobSettings:
    """Hydra's settings for one run. It is the section `hydra` of config.yaml."""

    name: str | None = None
    env_set: dict[str, str] = field(default_factory=dict)
    callbacks: dict[str, Config] = field(default_factory=dict)
    dirname: OverrideDirname = field(default_factory=OverrideDirname)
    config_name: str | None = None
    """The name of the user's own primary config. It is stored only if callbacks may read it."""

    @classmethod
    def from_config(cls, section: Config | None) -> "JobSettings":
        """The checked settings of a resolved section. A null removes a variable or a callback."""
        if not section:
            return cls()
        job = _mapping(_mapping(section, "hydra").get("job"), "hydra.job")
        callbacks = _mapping(section.get("callbacks"), "hydra.callbacks")
        variables = _mapping(job.get("env_set"), "hydra.job.env_set")
        with under("hydra.job.config"):
            dirname = read_section(
                OverrideDirname, _mapping(job.get("config"), ""), "override_dirname"
            )
        return cls(
            conform(job.get("name"), str | None, "hydra.job.name"),
            {str(name): _variable(str(name), value) for name, value in variables.items()},
            {str(name): _mapping(x, f"hydra.callbacks.{name}") for name, x in callbacks.items()},
            dirname,
            job.get("config_name"),
        )

    def to_config(self) -> Config:
        """The section, without what has its default. It is empty for most runs."""
        dirname = {} if self.dirname == OverrideDirname() else _given(vars(self.dirname))
        job = {"name": self.name, "env_set": self.env_set, "config_name": self.config_name}
        job["config"] = dirname and {"override_dirname": dirname}
        return _given({"job": _given(job), "callbacks": self.callbacks})

    @property
    def needs_trust(self) -> bool:
        """Whether it can run code. A variable can, as PYTHONPATH and LD_PRELOAD show."""
        return bool(self.callbacks or self.env_set)


@dataclass(frozen=True)
class MultirunSettings:
    """Hydra's settings for a sweep as a whole."""

    subdir: str | None = None
    """`hydra.sweep.subdir`, with the interpolations that each trial resolves."""
    callbacks: dict[str, Config] = field(default_factory=dict)
    launcher: dict[str, Any] = field(default_factory=dict)
    """The launcher's choice and its settings, by the keys of their overrides."""


def _given(values: Config) -> Config:
    return {key: value for key, value in values.items() if value not in (None, {})}


def _mapping(values: Any, key: str) -> Config:
    with under(key):
        values = require_mapping({} if values is None else values)
    is_component = "_target_" in values  # Its arguments may be null.
    return {name: value for name, value in values.items() if is_component or value is not None}


def _variable(name: str, value: Any) -> str:
    key, text = f"hydra.job.env_set.{name}", str(value)
    if isinstance(value, dict | list):
        raise UserError(f"expected text or a number, got {value!r}. Put it in quotes.", key)
    if not name or "=" in name or "\0" in name + text:
        raise UserError("is not a valid variable name or value. Leave '=' and NUL out of it.", key)
    if redacted(text) != text:
        raise UserError(
            "would store a credential in the run's folder. Export the variable in your shell.", key
        )
    return text
