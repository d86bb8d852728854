"""The sections of the config that are not components. conf/toolkit.yaml says what each key means.

The sections `backend` and `augment` are declared beside the code that uses them.
"""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from toolkit.errors import UserError
from toolkit.settings import (
    Count,
    Finite,
    Natural,
    NonNegative,
    Range,
    Several,
    dotted,
    seconds_of,
    spelled,
)

DEFAULT_WAIT = 7.0
Confidence = Annotated[float, Range("a number from 0.5 to below 1", lambda x: 0.5 <= x < 1)]

_OWN_TAGS = ("mlflow.", "toolkit.", "version.")
_TAG_NAME = re.compile(r"(?=.{1,250}$)[\w -][\w .-]*(/[\w -][\w .-]*)*")
_MODEL_NAME = re.compile(r"(?!\.|\s*$)[^/:\n]{1,250}")


@dataclass(frozen=True)
class TrainerSettings:
    """The `trainer` section: the length of a run, its batches, and what it validates and logs."""

    epochs: Count | None = None
    steps: Count | None = None
    batch_size: Count = 64
    micro_batches: Count = 1
    shuffle: bool | Literal["once"] = True
    drop_last: bool = False
    sampling: Literal["balanced"] | dict[str, NonNegative] | None = None
    init_from: str | None = None
    monitor: str | list[str] | None = None
    metrics: str | list[str | dict[str, Any]] | dict[str, Any] | None = None
    calibrate: bool | dict[str, Any] | None = None
    costs: list[Any] | dict[str, Any] | None = None
    baselines: bool = False
    score_train: bool = False
    score_start: bool = False
    all_rows: bool = False
    patience: Count | None = None
    target: Finite | None = None
    max_time: float | str | None = None
    log_every: Count = 50
    eval_every: Count | None = None
    gradcheck_every: Count | None = None
    checkpoint_every: Count | None = None
    earlier_steps: list[Count] | None = None
    thresholds: list[Finite | None] | None = None
    score_test: bool = True
    limit_batches: Count | None = None
    overfit: bool = False
    profile: bool = False
    log_layers: bool = False
    callbacks: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.steps is None):
            raise UserError("set either trainer.epochs or trainer.steps, but not both.", "steps")
        if self.micro_batches > self.batch_size:
            raise UserError(
                f"a batch of {self.batch_size} cannot be cut into {self.micro_batches} parts. "
                "Lower it, or raise trainer.batch_size.",
                "micro_batches",
            )
        if self.max_time is not None:
            seconds_of(self.max_time, "max_time")

    def total_steps(self, per_epoch: int) -> int:
        """The length of the run in updates, given the number of batches in an epoch."""
        return self.steps or (self.epochs or 0) * per_epoch


@dataclass(frozen=True)
class TrackingSettings:
    """The `tracking` section: whether a run goes to MLflow, and where."""

    enabled: bool = True
    uri: str | None = None
    experiment: str = "toolkit"
    name: str | None = None
    wait: NonNegative | None = DEFAULT_WAIT
    tags: dict[str, Any] | None = None
    description: str | None = None
    register: str | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.experiment.strip()) <= 250:
            raise UserError("expected a name of 1 to 250 characters.", "experiment")
        if len(self.description or "") > 2000:
            raise UserError("expected at most 2,000 characters. Shorten it.", "description")
        if self.register is not None and not _MODEL_NAME.fullmatch(self.register):
            raise UserError(
                f"expected a model's name of 1 to 250 characters without / or :, such as churn, "
                f"got '{self.register}'.",
                "register",
            )
        for key, value in self.flat_tags.items():
            _require_tag(key, value)

    @property
    def flat_tags(self) -> dict[str, str]:
        """The tags as text under dotted keys. One that is null is left out."""
        return {key: spelled(x) for key, x in dotted(self.tags or {}).items() if x is not None}


def _require_tag(key: str, value: str) -> None:
    if key.startswith(_OWN_TAGS):
        problem = "this prefix is reserved for MLflow and the toolkit. Choose another name."
    elif not _TAG_NAME.fullmatch(key):
        problem = "expected a name of letters, digits, spaces, _ and -, with . or / between them."
    elif len(value) > 5000:
        problem = "expected at most 5,000 characters. Shorten it."
    else:
        return
    raise UserError(problem, f"tags.{key}")


@dataclass(frozen=True)
class SweepSettings:
    """The `sweep` section: how the trials of any sweep are run."""

    workers: Count | None = None
    fail_fast: bool = False


@dataclass(frozen=True)
class StudySettings:
    """The `study` section: what `tune` and `compare` search, and how they judge it."""

    trials: Natural = 16
    space: dict[str, Any] | None = None
    search_seed: int = 0
    sampler: Literal["tpe", "quasi_random"] = "tpe"
    prune: bool = False
    candidates: dict[str, list[Any]] | None = None
    seeds: Several = 10
    tuning_seeds: Count = 1
    margin: NonNegative | None = None
    confidence: Confidence = 0.95
    target_score: float | None = None
    metric: str | None = None
    baselines: bool | None = None
    splits: Count | None = None
    budget: float | str | None = None
    tasks: list[str] | dict[str, dict[str, Any] | None] | None = None
    baseline: str | None = None

    def __post_init__(self) -> None:
        if self.budget is not None:
            seconds_of(self.budget, "budget")
