"""The JSON records of a sweep folder, as types. docs/formats.md describes the files."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NotRequired, TypedDict

from toolkit.config.hydra_keys.settings import MultirunSettings
from toolkit.config.schema import StudySettings, SweepSettings
from toolkit.settings import Config
from toolkit.storage.config_file import from_yaml, to_yaml
from toolkit.storage.records import Invocation, JsonRecord


@dataclass(frozen=True)
class ComparisonDesign:
    """The splits, the seed and the tuning metric of a comparison, which are fixed at its start."""

    splits: list[list[str]]
    """The overrides of each outer split."""
    split_seed: int | None
    """The first `data.split_seed`, if the rows can be reshuffled into further outer splits."""
    tested_rows: int
    """The number of distinct held-out rows in all splits."""
    seed: int
    signal: str
    """The validation metric by which settings are chosen."""
    defaults: dict[str, dict[str, str]]
    """Each candidate's default values for the keys of its search space."""


@dataclass(frozen=True)
class TaskPlace:
    """The `name` of a comparison among the tasks of the benchmark with this `id`."""

    id: str
    name: str


@dataclass(frozen=True, kw_only=True)
class SweepRecord(Invocation):
    """The description of a sweep or a study. `kind` is sweep, tune or compare.

    A benchmark is a comparison with `tasks`. It has no trials of its own, and what its record says
    of data, metrics and spaces is its first task's.
    """

    FILE = "sweep.json"
    FORMAT = 2
    config_dir: str | None
    experiment: str
    backend: str
    gpu_chosen: bool | None = None
    """Whether the trials name their GPUs, as opposed to taking whichever is free."""
    examples: dict[str, int]
    data_notes: list[str] = field(default_factory=list)
    expected: int
    """The number of trials, with those that a study has yet to choose."""
    metric: str
    direction: Literal["min", "max"]
    directions: dict[str, Literal["min", "max"]]
    one_task: bool
    """Whether all trials have the same kind of task, such as classification."""
    sweep: SweepSettings
    study: StudySettings
    workers: int
    threads: int | None
    wave: int
    """The number of settings that `tune` asks its sampler for at a time."""
    fixed: list[str] = field(default_factory=list)
    """The overrides that all the trials of a study share."""
    candidates: dict[str, list[str]] = field(default_factory=dict)
    """The overrides of each candidate of a comparison, by its name."""
    spaces: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The search space of each candidate. That of `tune` has the empty name."""
    repeats: list[list[str]] = field(default_factory=list)
    """The overrides, such as folds, with which a setting is repeated."""
    asked: int = 0
    """The number of settings that `tune` chose at the start."""
    comparison: ComparisonDesign | None = None
    """The design of a comparison. One in format 1 has none, and uses version 0.1's method."""
    extensions: list[list[str]] | None = None
    """The overrides of each resume that made a comparison larger."""
    tasks: dict[str, str] | None = None
    """For a benchmark, the name of each task's folder, which holds a comparison."""
    task: TaskPlace | None = None
    hydra: MultirunSettings | None = None
    """What Hydra's keys ask of the whole sweep, if anything."""


@dataclass(frozen=True, kw_only=True)
class SweepState(JsonRecord):
    """The status of a sweep and, once it has ended, the time and the number of its best trial."""

    FILE = "state.json"
    status: str
    ended: float | None = None
    best: int | None = None


@dataclass(frozen=True, kw_only=True)
class ComparisonState(JsonRecord):
    """How far a comparison has got: what its budget has allowed, and which runs decide it."""

    FILE = "comparison.json"
    FORMAT = 2
    seconds: float = 0.0
    """The time that has been spent of the budget."""
    trials: int = 0
    """The number of settings for each candidate and split, before any widening."""
    sizes: dict[str, list[int]] = field(default_factory=dict)
    """Each candidate's number of splits, and of confirming seeds on each."""
    confirming: dict[str, list[list[int]]] = field(default_factory=dict)
    """The numbers of the trials that count, by candidate and split."""
    widened: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """The ends of each range that was widened, by candidate."""
    edges: list[str] = field(default_factory=list)
    """A warning for each chosen value that is still at the edge of its range."""


@dataclass(frozen=True)
class Trial(JsonRecord):
    """One run of a sweep, with its resolved config as `yaml`, so that no later edit can change it.

    `stage` is grid, tune or confirm. Trials with one `setting` differ in `repeat` alone.
    `overrides` are those that it uses, and `point` is what a search chose for it. `split` is
    the number of its outer split in a comparison. In a grid over several data sets, `data` has the
    overrides that choose its own. `subdir` is its folder in the sweep's, if that is not its number.
    """

    number: int
    stage: str
    overrides: list[str]
    yaml: str
    identity: str
    data_digest: str
    monitor: str
    loss_digest: str
    lr: float
    setting: str = ""
    repeat: str = ""
    candidate: str = ""
    point: dict[str, str] = field(default_factory=dict)
    split: int | None = None
    data: str | None = None
    subdir: str | None = None

    @property
    def config(self) -> Config:
        return from_yaml(self.yaml)

    @property
    def label(self) -> str:
        return f"{self.setting} {self.repeat}".strip() or "defaults"

    def changed(self, section: str, **values: Any) -> "Trial":
        """A copy with other values in one section of its config."""
        config = self.config
        return replace(self, yaml=to_yaml(config | {section: config[section] | values}))


class Estimate(TypedDict):
    """A mean and its confidence interval. Without enough runs they are None."""

    mean: float | None
    low: float | None
    high: float | None


class TrialRow(TypedDict):
    """A trial and its result, in a summary."""

    trial: int
    stage: str
    candidate: str
    setting: str
    repeat: str
    status: str
    steps: int
    best_step: int | None
    lr: float
    weights_sha256: str | None
    error: str | None
    overrides: list[str]
    metrics: dict[str, float]
    subdir: NotRequired[str]
    split: NotRequired[int]
    task: NotRequired[str]


class SettingRow(TypedDict):
    """The repeats of one setting taken together: `n` finished, and `others` counts the rest."""

    setting: str
    stage: str
    candidate: str
    trials: list[int]
    n: int
    others: dict[str, int]
    metric: str
    val: Estimate
    test: Estimate
    split: NotRequired[int]
    data: NotRequired[str]
    task: NotRequired[str]


class CandidateRow(Estimate):
    """A candidate's confirming runs taken together.

    `points` has its tuned setting on each split, and `point` is the most central of them.
    `scores` are those of the runs that did not diverge.
    """

    name: str
    point: dict[str, str]
    n: int
    diverged: int
    regret: NotRequired[float | None]
    points: NotRequired[list[dict[str, str]]]
    widened: NotRequired[dict[str, list[float]]]
    scores: NotRequired[list[float]]
    misses: NotRequired[int]


class Advice(TypedDict):
    """What an undecided comparison needs `more` of: seeds, splits or data, and how many."""

    more: Literal["seeds", "splits", "data"]
    amount: int | None
    statement: str


class Factor(TypedDict):
    """One key of crossed candidates. Whether it `matters` is None if that is not known."""

    matters: bool | None
    best: str
    regret: float
    leads: dict[str, float]
    interacts_with: list[str]
    statement: str


class Standing(TypedDict):
    """A candidate against the baseline on one task, with the interval of its lead.

    In `score`, a diverged run counts as the worst. A candidate that is out has no numbers.
    """

    outcome: Literal["win", "tie", "loss"]
    score: float | None
    difference: float | None
    low: float | None
    high: float | None


class Verdict(TypedDict):
    """The conclusion of a comparison. One that version 0.1 began has no optional fields."""

    outcome: str
    winner: str | None
    statement: str
    scope: str
    metric: str
    margin: float
    confidence: float
    unit: str
    sampling_error: float | None
    candidates: list[CandidateRow]
    pairs: list[dict[str, Any]]
    direction: NotRequired[Literal["min", "max"]]
    recommended: NotRequired[str | None]
    regret: NotRequired[float | None]
    decided: NotRequired[bool]
    contenders: NotRequired[list[str]]
    advice: NotRequired[Advice | None]
    factors: NotRequired[dict[str, Factor]]
    baselines: NotRequired[dict[str, dict[str, Any]]]
    findings: NotRequired[list[str]]
    chosen_afterwards: NotRequired[list[str]]
    baseline: NotRequired[str]
    standings: NotRequired[dict[str, Standing]]


class OverallRow(TypedDict):
    """A candidate over all tasks. `ranks`, `improvements` and `gaps` have each task's value.

    An improvement is the lead over the baseline, and a gap the distance to the task's best, each
    as a share of that one's score. They are None where there is no such share. `profile` has the
    corners of the performance profile: a gap, and the share of tasks that are within it.
    """

    name: str
    mean_rank: float
    wins: int
    ties: int
    losses: int
    improvement: Estimate
    ranks: dict[str, float]
    improvements: dict[str, float | None]
    gaps: dict[str, float | None]
    profile: list[list[float]]


class Overall(TypedDict):
    """The ranking of a benchmark's `candidates`, with the best mean rank first."""

    recommended: str | None
    baseline: str
    confidence: float
    statement: str
    scope: str
    candidates: list[OverallRow]


class Summary(TypedDict):
    """summary.json, worked out from the trials. Only a comparison has a winner and a verdict.

    A benchmark has the verdicts of its `tasks` and the `overall` ranking in place of one verdict,
    and has no metric, direction or best trial of its own.
    """

    winner: NotRequired[str | None]
    verdict: NotRequired[Verdict | None]
    tasks: NotRequired[dict[str, Verdict | None]]
    overall: NotRequired[Overall | None]
    baselines: NotRequired[dict[str, dict[str, float]]]
    kind: str
    name: str
    command: str
    metric: str
    direction: str
    versions: dict[str, str]
    git: dict[str, Any] | None
    machine: dict[str, str]
    data_digests: list[str]
    target_score: float | None
    spaces: dict[str, dict[str, Any]]
    best: int | None
    best_overrides: list[str] | None
    warnings: list[str]
    settings: list[SettingRow]
    trials: list[TrialRow]
