"""A comparison's plan, and the interface through which its procedure has runs trained."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

from toolkit.config.schema import StudySettings
from toolkit.storage.sweep_records import ComparisonDesign, ComparisonState
from toolkit.sweep.compare.analysis.decision import Decision, Evidence
from toolkit.sweep.search.space import Point, Space

Rank: TypeAlias = tuple[float, ...]
"""The sort key of a tuning run. Higher is better, and later entries break ties.

It has the validation score and the number of steps. If the study's metric is the steps or the time
to a target, that comes first, negated.
"""

# Each split tunes on seeds of its own, beyond the reach of any study's confirming seeds.
_SEED_STRIDE = 100_000


class Job(NamedTuple):
    """One setting of a candidate, to be trained on one outer split with one seed."""

    stage: Literal["tune", "confirm"]
    candidate: str
    split: int
    point: Point
    seed: int


@dataclass(frozen=True)
class Plan:
    """A comparison's settings, the space of each candidate, and the seeds that follow from them."""

    study: StudySettings
    design: ComparisonDesign
    spaces: Mapping[str, Space]

    @property
    def splits(self) -> int:
        return len(self.design.splits)

    @property
    def seeds(self) -> int:
        """The number of confirming seeds on each split, unless the budget adds more."""
        return math.ceil(self.study.seeds / self.splits)

    def split_overrides(self, split: int) -> list[str]:
        """The overrides of a split. Those beyond the first round reshuffle the rows."""
        round_, place = divmod(split, self.splits)
        dealt = [f"data.split_seed={(self.design.split_seed or 0) + round_}"] if round_ else []
        return [*self.design.splits[place], *dealt]

    def tuning(self, candidate: str, split: int, point: Point, again: bool = False) -> list[Job]:
        """The runs that try a setting. `again` is for the leaders' second try, on other seeds."""
        first = self.design.seed + _SEED_STRIDE * (2 * split + again)
        seeds = range(first, first + self.study.tuning_seeds)
        return [Job("tune", candidate, split, point, seed) for seed in seeds]

    def confirming(
        self, sizes: Mapping[str, Sequence[int]], chosen: Mapping[tuple[str, int], Point]
    ) -> list[Job]:
        """The confirming runs, given each candidate's numbers of splits and seeds.

        They are in the order of their seeds, so that more seeds only add to the list.
        """
        jobs = []
        for name, (splits, seeds) in sizes.items():
            for split in range(splits):
                round_, place = divmod(split, self.splits)
                first = self.design.seed + self.study.tuning_seeds + place
                first += _SEED_STRIDE * 2 * self.splits * round_
                own = range(first, first + seeds * self.splits, self.splits)
                jobs += [Job("confirm", name, split, chosen.get((name, split), {}), x) for x in own]
        return sorted(jobs, key=lambda job: job.seed)


class JobRunner(Protocol):
    """Trains a comparison's runs, each only once, and keeps the comparison's `state`."""

    state: ComparisonState

    def start(self, jobs: Sequence[Job]) -> None:
        """Queue runs that will be needed, so that a free worker can take them meanwhile."""

    def tune(self, jobs: Sequence[Job]) -> list[Rank]:
        """Train tuning runs, and rank each by its validation rows."""

    def confirm(self, jobs: Sequence[Job]) -> Evidence | None:
        """Train the confirming runs. Returns their evidence, or None if nothing can use it."""

    def allows(self, candidate: str, point: Point) -> bool:
        """Whether a setting is valid."""

    def has(self, job: Job) -> bool:
        """Whether a run has been started before."""

    def affords(self, candidates: Iterable[str]) -> bool:
        """Whether the budget has time for one more run of each of these, which may repeat."""

    def goes_on(self, decision: Decision) -> None:
        """Report that runs are about to be added, since this decision is still open."""
