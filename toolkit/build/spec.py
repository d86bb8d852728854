"""The spec of a run: all that is needed to build it, as data."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from toolkit.backend.settings import BackendSettings
from toolkit.config.components import read_section
from toolkit.config.hydra_keys.settings import JobSettings
from toolkit.config.schema import TrackingSettings, TrainerSettings
from toolkit.config.trust import CodeAccess
from toolkit.data.augmentation import Augmentation
from toolkit.data.rules import LATEST
from toolkit.data.tasks import Direction
from toolkit.settings import Config, conform
from toolkit.storage.records import Placement
from toolkit.tracking.store import Store

SECTIONS = (
    *("seed", "data", "model", "loss", "optimizer", "scheduler"),
    *("backend", "trainer", "augment", "tracking"),
)
"""The top-level keys of a run's config, in the order of config.yaml."""
_TYPED = {
    "backend": BackendSettings,
    "trainer": TrainerSettings,
    "augment": Augmentation,
    "tracking": TrackingSettings,
}


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """One run, with no data and no weights in it. It can be pickled, and stored as `to_config`.

    `resolve` gives one with every choice made, so that building it again gives the same run.
    """

    choices: dict[str, str]
    """The option that was chosen for each config group."""
    seed: int
    data: Config
    model: Config
    loss: Config
    optimizer: Config
    scheduler: Config
    backend: BackendSettings
    trainer: TrainerSettings
    augment: Augmentation
    tracking: TrackingSettings
    hydra: JobSettings = field(default_factory=JobSettings)
    """Hydra's job settings. config.yaml has this section only if one differs from its default."""

    # The rest says how the run is carried out. It is not in config.yaml.
    name: str = ""
    overrides: tuple[str, ...] = ()
    """The overrides that it uses, as they were typed."""
    warnings: tuple[str, ...] = ()
    hint: str = ""
    directions: dict[str, Direction] = field(default_factory=dict)
    """The name of each of its metrics, with the direction in which that is better."""
    store: Store | None = None
    """Where it is uploaded to. Unlike `tracking.uri`, this keeps its credentials."""
    placement: Placement | None = None
    folder: str = ""
    """The value of `hydra.run.dir`."""
    is_trial: bool = False
    """Whether it is a trial of a sweep, which then calls Hydra's callbacks for it."""
    directory: str = ""
    """The working directory of the command that first started it, if that was another one."""
    data_rules: int = LATEST
    """The version of the rules by which its data is read."""
    code: CodeAccess = field(default_factory=CodeAccess)

    @classmethod
    def from_config(cls, config: Config, **context: Any) -> "RunSpec":
        """The spec of a config. Its typed sections are checked, and its components are not yet."""
        values: Config = {key: config.get(key) for key in ("choices", *SECTIONS)}
        values |= {key: read_section(kind, config, key) for key, kind in _TYPED.items()}
        values["seed"] = conform(values["seed"], int, "seed")
        values["hydra"] = job = JobSettings.from_config(config.get("hydra"))
        code = replace(context.pop("code", CodeAccess()), environment=tuple(job.env_set.items()))
        return cls(**values, code=code, **context)

    def to_config(self) -> Config:
        """The content of config.yaml."""
        config = {key: getattr(self, key) for key in ("choices", *SECTIONS)}
        config |= {key: asdict(config[key]) for key in _TYPED}
        config["augment"] = self.augment.in_use
        return config | ({"hydra": own} if (own := self.hydra.to_config()) else {})

    def examples_at_once(self, count: int) -> int:
        """The size of a micro-batch on one rank, given the number of training examples."""
        parts = self.trainer.micro_batches * self.backend.ranks
        return -(-min(self.trainer.batch_size, count) // parts)

    @property
    def identity(self) -> str:
        """A string that is equal for specs that would train identically."""
        idle = ("tracking", "choices", "hydra")
        settings = {key: x for key, x in self.to_config().items() if key not in idle}
        settings |= {"env_set": self.hydra.env_set} if self.hydra.env_set else {}
        # A parameter goes to the first group that matches it, so their order counts.
        groups = list(self.optimizer.get("groups", ()))
        return json.dumps([settings, groups], sort_keys=True, default=str)
