"""Hydra's launcher plugins, such as joblib's and submitit's, as a way to start numbered jobs."""

import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.conf import HydraConf
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher as LauncherPlugin
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from toolkit.config.draft import Draft
from toolkit.config.hydra_keys.rules import LAUNCHER_KEYS, SWEEP_DIR, references
from toolkit.config.hydra_keys.settings import APP_NAME
from toolkit.config.overrides import escaped, is_under
from toolkit.errors import UserError, redacted, suggest

_SILENT = {"root": None}
_QUIET = {"hydra_logging": _SILENT, "job_logging": _SILENT, "output_subdir": None}


class Launcher:
    """The launcher that a config has chosen, with its settings."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        settings = draft.value_of("hydra.launcher")
        known = [
            f"{x.__module__}.{x.__name__}" for x in Plugins.instance().discover(LauncherPlugin)
        ]
        if (target := str(settings.get("_target_"))) not in known:
            problem = f"'{target}' is none of Hydra's launchers. {suggest(target, known)}"
            raise UserError(problem, "hydra.launcher._target_")
        self.is_basic, self.is_slurm = target.endswith(".BasicLauncher"), "Slurm" in target
        self.cores_of_a_job = int(settings.get("cpus_per_task") or 1)

    def overrides(self) -> dict[str, Any]:
        """The overrides, by key, that recreate this launcher without the experiment's files."""
        draft, values = self._draft, {}
        for key, value in () if self.is_basic else draft.given.items():
            if is_under(key, *LAUNCHER_KEYS, "hydra.job.name"):
                # The sweep's folder may have moved by the time that these are used.
                is_open = SWEEP_DIR in references(value) or "${" not in str(value)
                value = value if is_open else escaped(draft.value_of(key))
                values[key] = redacted(value) if isinstance(value, str) else value
        return values

    def launch(self, job: Callable[[int], None], numbers: Sequence[int], folder: Path) -> None:
        """Call `job` with each number, wherever the launcher runs its jobs, and wait for all."""
        place = {"dir": escaped(str(folder)), "subdir": "."}
        settings = self._draft.with_hydra({"sweep": place}).value_of("hydra.launcher")
        own = {"launcher": escaped(settings), "sweep": place, "job": {"name": APP_NAME}}
        config = OmegaConf.create({"hydra": OmegaConf.merge(HydraConf, _QUIET, own), "trial": 0})
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(_JobLoader(), Callbacks()),  # type: ignore[arg-type]
            task_function=functools.partial(_call, job),
            config=config,
        )
        launcher.launch([[f"trial={number}"] for number in numbers], numbers[0])


def _call(job: Callable[[int], None], config: DictConfig) -> None:
    job(config.trial)


class _JobLoader:
    """A stand-in for Hydra's loader, which would compose each job from files that may change."""

    def load_sweep_config(self, config: DictConfig, overrides: list[str]) -> DictConfig:
        own = copy.deepcopy(config)
        own.trial = int(overrides[0].removeprefix("trial="))
        return own
