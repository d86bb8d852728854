"""`hydra.callbacks`: constructing them, and calling their hooks with the arguments Hydra would."""

import copy
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import hydra
from hydra._internal.callbacks import Callbacks
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from toolkit.config.components import Component, locate
from toolkit.config.hydra_keys.settings import APP_NAME, JobSettings
from toolkit.config.overrides import escaped, is_hydras
from toolkit.config.trust import CodeAccess, require_trust
from toolkit.errors import UserError, under
from toolkit.settings import Config

T = TypeVar("T")
_FOR_INSTANTIATE = ("_convert_", "_recursive_")


@dataclass(frozen=True)
class JobDescription:
    """What callbacks are told of a job: its config.yaml, its folder, and a trial's `number`."""

    config: Config
    overrides: Sequence[str]
    folder: Path
    number: int | None = None


def check_callbacks(settings: Mapping[str, Config]) -> None:
    """Import each callback and check its arguments, without making it."""
    for name, values in settings.items():
        with CodeAccess().scope(), under(f"hydra.callbacks.{name}"):
            require_trust("hydra.callbacks")
            if "_args_" in values and "_target_" in values:
                locate(str(values["_target_"]))
            else:
                Component.read({k: x for k, x in values.items() if k not in _FOR_INSTANTIATE})


class HydraCallbacks:
    """The callbacks of a run or a sweep. A job in another process gets a copy, as in Hydra."""

    def __init__(self, settings: Mapping[str, Config], code: CodeAccess) -> None:
        self._settings, self._code = settings, replace(code, environment=())
        self._sweep: Path | None = None
        self._pickled = b""
        self._made: Callbacks | None = self._make()

    def __getstate__(self) -> dict[str, Any]:
        """The callbacks are unpickled later, once the user's code can be imported."""
        pickled = self._pickled
        with suppress(Exception):  # One that holds a file or a lock is made anew for the job.
            pickled = pickle.dumps(self._made) if self._made else pickled
        return vars(self) | {"_made": None, "_pickled": pickled}

    def run(self, job: JobDescription, task: Callable[[], T]) -> T:
        """Call a single run's `task`, with the hooks of a run and those of a job around it."""
        with self._events(job) as (callbacks, config):
            name = config.hydra.job.config_name
            callbacks.on_run_start(config, config_name=name)
            outcome = self._carried_out(callbacks, config, task)
            callbacks.on_run_end(config, config_name=name, job_return=outcome)
        return _value_of(outcome)  # type: ignore[no-any-return]

    def job(self, job: JobDescription, task: Callable[[], T]) -> T:
        """Call a trial's `task`, with the hooks of a job around it."""
        with self._events(job) as (callbacks, config):
            outcome = self._carried_out(callbacks, config, task)
        return _value_of(outcome)  # type: ignore[no-any-return]

    def job_died(self, job: JobDescription, cause: str) -> None:
        """Call `on_job_end` for a job whose process has died."""
        with self._events(job) as (callbacks, config):
            callbacks.on_job_end(config, _job_return(config, JobStatus.FAILED, RuntimeError(cause)))

    @contextmanager
    def multirun(self, sweep: JobDescription) -> Iterator[None]:
        """Call the multirun hooks around a block. As in Hydra, an interrupt skips the last one."""
        self._sweep, is_stopped = sweep.folder, False
        with self._events(sweep) as (callbacks, config):
            callbacks.on_multirun_start(config, config_name=config.hydra.job.config_name)
        try:
            yield
        except KeyboardInterrupt:
            is_stopped = True
            raise
        finally:
            if not is_stopped:
                with self._events(sweep) as (callbacks, config):
                    callbacks.on_multirun_end(config, config_name=config.hydra.job.config_name)

    def _make(self) -> Callbacks:
        made = Callbacks()
        with self._code.scope(dict(self._settings)):
            require_trust("hydra.callbacks")
            for name, values in self._settings.items():
                try:
                    made.callbacks.append(instantiate(escaped(values)))
                except InstantiationException as error:
                    cause = error.__cause__ or error
                    problem = f"cannot be made: {type(cause).__name__}: {cause}"
                    raise UserError(problem, f"hydra.callbacks.{name}") from error
        return made

    @contextmanager
    def _events(self, job: JobDescription) -> Iterator[tuple[Callbacks, DictConfig]]:
        """The callbacks and the job's config, which `HydraConfig.get` also gives in the block."""
        config, before = _config_of(job, self._sweep), HydraConfig.instance().cfg
        with self._code.scope(dict(self._settings)):
            if self._made is None:
                self._made = pickle.loads(self._pickled) if self._pickled else self._make()
            HydraConfig.instance().set_config(config)
            try:
                yield self._made, config
            finally:
                HydraConfig.instance().cfg = before

    def _carried_out(
        self, callbacks: Callbacks, config: DictConfig, task: Callable[[], Any]
    ) -> JobReturn:
        with replace(self._code, environment=tuple(config.hydra.job.env_set.items())).scope():
            callbacks.on_job_start(config, task_function=lambda _: task())
            try:
                outcome = _job_return(config, JobStatus.COMPLETED, task())
            except Exception as error:
                outcome = _job_return(config, JobStatus.FAILED, error)
        callbacks.on_job_end(config, outcome)
        return outcome


def callbacks_of(settings: Mapping[str, Config], code: CodeAccess) -> HydraCallbacks | None:
    """The callbacks with these settings, or None if there are none, so that they cost no time."""
    return HydraCallbacks(settings, code) if settings else None


def _config_of(job: JobDescription, sweep: Path | None) -> DictConfig:
    """The job's config as Hydra gives it to callbacks, with the node `hydra`."""
    values = dict(job.config)
    settings, choices = JobSettings.from_config(values.pop("hydra", None)), values.pop("choices")
    lines = [line for line in job.overrides if not is_hydras(line)]
    own: Config = {
        "defaults": [],
        "mode": "MULTIRUN" if sweep else "RUN",
        "overrides": {"task": lines, "hydra": [*filter(is_hydras, job.overrides)]},
        "job": {
            "name": settings.name or APP_NAME,
            "config_name": settings.config_name or APP_NAME,
            "override_dirname": settings.dirname.of(lines),
            "chdir": False,
        },
        "runtime": {"version": hydra.__version__, "version_base": "1.3", "cwd": str(Path.cwd())},
    }
    own["runtime"] |= {"choices": choices, "output_dir": str(job.folder)}
    if sweep is None:
        own["run"] = {"dir": str(job.folder)}
    else:
        own["sweep"] = {"dir": str(sweep), "subdir": os.path.relpath(job.folder, sweep)}
    if job.number is not None:
        own["job"] |= {"num": job.number, "id": str(job.number)}
    config: DictConfig = OmegaConf.create(escaped(values))
    config.hydra = OmegaConf.merge(HydraConf, escaped(settings.to_config()), escaped(own))
    return config


def _job_return(config: DictConfig, status: JobStatus, value: Any) -> JobReturn:
    own = copy.deepcopy(config)
    del own["hydra"]
    node, lines = OmegaConf.masked_copy(config, "hydra"), list(config.hydra.overrides.task)
    return JobReturn(lines, own, node, str(Path.cwd()), config.hydra.job.name, status, value)


def _value_of(outcome: JobReturn) -> Any:
    """What the job returned, or its exception raised. Hydra's own property would also print."""
    if outcome.status is JobStatus.FAILED:
        raise outcome._return_value
    return outcome.return_value
