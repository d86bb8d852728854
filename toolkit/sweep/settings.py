"""The sections `sweep` and `study`. conf/toolkit.yaml says what each key means."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from toolkit.settings import Count, Natural, NonNegative, Range, Several

Confidence = Annotated[float, Range("a number from 0.5 to below 1", lambda x: 0.5 <= x < 1)]


@dataclass(frozen=True)
class SweepSettings:
    workers: Count | None = None
    fail_fast: bool = False


@dataclass(frozen=True)
class StudySettings:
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


_SEARCH = ("trials", "space", "search_seed", "tuning_seeds", "target_score")
USED_BY = {
    "sweep": ("target_score",),
    "tune": (*_SEARCH, "sampler", "prune"),
    "compare": (*_SEARCH, "candidates", "seeds", "margin", "confidence"),
}
