"""The JSON records of a run folder, as types. docs/formats.md describes the files.

A record is a frozen dataclass that names its `FILE`. `Folder.read` and `Folder.write` store it.
"""

from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from toolkit.storage.formats import FORMAT


@dataclass(frozen=True)
class Result:
    """The outcome of a run: its status, its metrics and its folder, as `result.json` has them."""

    path: Path
    """The run's folder."""
    status: str
    """`finished`, `diverged`, `pruned`, `interrupted` or `failed`.

    A run that has not ended is `running`, and a trial that has not started is `pending`.
    """
    steps: int = 0
    """The number of training steps that were done."""
    best_step: int | None = None
    """The step of the best checkpoint, by the monitored metric. It is None if there is none."""
    weights_sha256: str | None = None
    """The SHA-256 digest of the last weights, which shows whether two runs are bit-identical."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The metrics of the best checkpoint, by names such as `val/loss` and `test/accuracy`."""
    ended: float | None = None
    """When the run ended, in seconds since the Unix epoch. It is None until then."""
    last: dict[str, float] = field(default_factory=dict)
    """The metrics of the last step, named as in `metrics`."""
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    """The metrics of the `constant`, `linear` and `trees` baselines, with `trainer.baselines`."""
    warnings: list[str] = field(default_factory=list)
    """Warnings about a finished run, such as that it is no better than a constant prediction."""


ENDED = ("finished", "diverged", "pruned")
"""The statuses of a run that resuming would not change."""


@dataclass(frozen=True, kw_only=True)
class JsonRecord:
    """The content of one JSON file. A field whose default is None is left out while it is None."""

    FILE: ClassVar[str]
    FORMAT: ClassVar[int] = FORMAT

    def to_json(self) -> dict[str, Any]:
        optional = {each.name for each in fields(self) if each.default is None}
        return {k: x for k, x in asdict(self).items() if x is not None or k not in optional}

    @classmethod
    def from_json(cls, content: Any) -> Self:
        """The record with this content. It raises TypeError if a field is missing."""
        record: Self = _typed(content, cls)
        return record


def _typed(value: Any, annotation: Any) -> Any:
    """A JSON value with its objects turned into the dataclass that the annotation names, if any."""
    if value is None or (not get_args(annotation) and not is_dataclass(annotation)):
        return value
    if not isinstance(annotation, type):
        kind = get_args(annotation)[0]
        is_list = get_origin(annotation) is list
        return [_typed(each, kind) for each in value] if is_list else _typed(value, kind)
    given = (each for each in fields(annotation) if each.name in value)
    return annotation(**{each.name: _typed(value[each.name], each.type) for each in given})


@dataclass(frozen=True)
class GitState:
    """The commit of the working directory, and whether tracked files differ from it."""

    commit: str
    dirty: bool


@dataclass(frozen=True, kw_only=True)
class Provenance(JsonRecord):
    """What a run or a sweep was made with. `code` has digests of the toolkit and own files."""

    code: dict[str, str]
    versions: dict[str, str]
    machine: dict[str, str]
    git: GitState | None


@dataclass(frozen=True)
class Placement:
    """The ids of the MLflow experiment and the parent run that a run is logged under."""

    experiment_id: str | None = None
    parent_run_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Invocation(Provenance):
    """The command that made a run or a sweep. `store` is its MLflow store, without credentials."""

    id: str
    kind: str
    name: str
    command: str
    overrides: list[str]
    directory: str
    store: str | None
    started: float
    data_rules: int = 1
    """The version of the rules by which its data is read. Version 1 is not written."""
    user: str | None = None
    tags: dict[str, str] | None = None
    description: str | None = None
    placement: Placement | None = None
    """Its place in `store`, if MLflow's variables or its active run gave it one."""

    def to_json(self) -> dict[str, Any]:
        return {k: x for k, x in super().to_json().items() if (k, x) != ("data_rules", 1)}


@dataclass(frozen=True)
class Resumption:
    """One `toolkit resume`, with the `changes` in code or machine since the start, by kind."""

    time: float
    step: int
    changes: dict[str, str]


@dataclass(frozen=True)
class Continuation:
    """The earlier run that this one extends from `step` on."""

    id: str
    mlflow_run_id: str | None
    folder: str
    step: int
    changes: dict[str, str]


@dataclass(frozen=True)
class Membership:
    """The place of a run in the sweep with this `id`."""

    id: str
    trial: int
    stage: str


@dataclass(frozen=True, kw_only=True)
class RunRecord(Invocation):
    """How a run was started. `config` is a copy of config.yaml, which shows what was edited."""

    FILE = "run.json"
    data_digest: str
    config: str
    direction: Literal["min", "max"] | None = None
    """Whether the monitored metric is minimised or maximised."""
    sweep: Membership | None = None
    continues: Continuation | None = None
    resumed: list[Resumption] | None = None


@dataclass(frozen=True, kw_only=True)
class DataRecord(JsonRecord):
    """All that prediction and evaluation need to know of the training data and of the outputs."""

    FILE = "data.json"
    task: dict[str, Any]
    examples: dict[str, int]
    class_counts: list[int]
    input_shape: list[int]
    input_columns: list[str]
    preparation: dict[str, Any] | None
    scores: Literal["logits", "log_odds", "shares"]
    """How a classifier's outputs are to be read, which depends on the run's loss."""
    outputs: dict[str, Any] | None = None
    """How a regressor's outputs are to be read, unless each is one standardised prediction."""
    raw_outputs: dict[str, Any] | None = None
    """The `RawOutputs` that the model gives, if its outputs are no predictions for the task."""
    costs: list[list[float]] | None = None
    """The cost of each true and predicted class, by which the prediction is chosen."""


@dataclass(frozen=True, kw_only=True)
class UploadRecord(JsonRecord):
    """The MLflow store and run that a folder was last sent to, and the key of a sweep's `view`."""

    FILE = "mlflow.json"
    uri: str
    run_id: str
    experiment_id: str | None = None
    view: str | None = None
