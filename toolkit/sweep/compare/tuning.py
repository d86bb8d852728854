"""Tuning for a comparison: each candidate on each split, with equal budgets.

A search sees the validation rows of its own split alone. It tries the defaults and quasi-random
points, widens a range whose edge does best, and runs its leaders again before it chooses.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from toolkit.sweep.compare.plan import Job, JobRunner, Plan, Rank
from toolkit.sweep.search.space import EDGE, Interval, Point, Space, even_point

LEADERS = 3
_WIDENINGS = 4
_FEWEST_TO_SHOW_A_RISE = 6
# A range grows by half of its first width, or by as much of that as gives valid settings.
_GROWTHS = [0.5**k for k in range(1, 7)]


@dataclass
class Search:
    """The tuning of one candidate on one split. `ranks` has those of each of the `points`."""

    plan: Plan
    candidate: str
    split: int
    points: list[Point] = field(default_factory=list)
    ranks: list[list[Rank]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.space: Space = dict(self.plan.spaces[self.candidate])
        self.finalists: list[int] = []
        self.tried_again: set[int] = set()

    def point(self, number: int) -> Point:
        """The search's setting of this number. The first is the defaults."""
        if not number:
            return self.plan.design.defaults[self.candidate]
        return even_point(self.space, number - 1, self.plan.study.search_seed, self.split)

    def jobs(self, point: Point, again: bool = False) -> list[Job]:
        return self.plan.tuning(self.candidate, self.split, point, again)

    def record(self, point: Point, rank: Rank) -> None:
        if point not in self.points:
            self.points.append(point)
            self.ranks.append([])
        self.ranks[self.points.index(point)].append(rank)

    @property
    def order(self) -> list[int]:
        """The places of the points, best first. Once there are finalists, only theirs."""
        means = [[sum(x) / len(x) for x in zip(*each, strict=True)] for each in self.ranks]
        return sorted(self.finalists or range(len(means)), key=means.__getitem__, reverse=True)

    @property
    def best(self) -> Point:
        return self.points[self.order[0]]

    def edges(self) -> Iterator[tuple[str, Interval, int]]:
        """Each range whose edge does best, with -1 for its lower edge or 1 for its upper one."""
        ranked = [self.points[k] for k in self.order]
        for key, each in self.space.items():
            if not isinstance(each, Interval) or key not in ranked[0]:
                continue
            leaders = [each.share_of(point[key]) for point in ranked[:2] if key in point]
            tried = sorted({each.share_of(point[key]) for point in self.points if key in point})
            for side, outermost in ((-1, tried[:2]), (1, tried[:-3:-1])):
                distance = leaders[0] if side < 0 else 1 - leaders[0]
                is_end = ranked[0][key] == each.extremes[side > 0]
                rises = len(tried) >= _FEWEST_TO_SHOW_A_RISE and leaders == outermost
                if distance < EDGE or is_end or (rises and not self.finalists):
                    yield key, each, side

    def range_of(self, key: str) -> Interval:
        found = self.space[key]
        assert isinstance(found, Interval)
        return found

    def beyond(self, key: str, side: int, runner: JobRunner) -> Interval | None:
        """The extension that can be added to one side of a range, if any.

        A range of whole numbers stays as it is: it bounds a size, and with that the cost of a run.
        """
        first, now = self.plan.spaces[self.candidate][key], self.range_of(key)
        assert isinstance(first, Interval)
        for growth in () if now.whole else _GROWTHS:
            stretch = now.beyond(side, growth * first.width)
            far = stretch and self.best | {key: stretch.extremes[side > 0]}
            if far and runner.allows(self.candidate, far):
                return stretch
        return None


def first_jobs(searches: Sequence[Search], numbers: range) -> list[Job]:
    """The runs of the settings with these numbers, in every search."""
    return [job for k in numbers for each in searches for job in each.jobs(each.point(k))]


def tune(
    searches: Sequence[Search], runner: JobRunner, may_add: bool, then: Callable[[int], list[Job]]
) -> None:
    """Carry the searches out. Under a budget, they try as many settings as it has time for.

    Unless they `may_add` settings, they try as many as the runner's state says. Without a budget no
    split waits for another, and once one is tuned, the runs `then(split)` are started.
    """
    if not searches:
        return
    if searches[0].plan.study.budget is not None:
        for wave in _waves(searches, runner, may_add):
            _run(searches, wave, runner)
        return
    # Splits take turns in a fixed order, so the trials' numbers do not depend on any timing.
    own = [list(group) for _, group in itertools.groupby(searches, lambda each: each.split)]
    turns = deque((each, _waves(each, runner, may_add), list[Job]()) for each in own)
    while turns:
        of_split, waves, wave = turns.popleft()
        _run(of_split, wave, runner)
        if following := next(filter(None, waves), None):
            turns.append((of_split, waves, following))
        runner.start(following or then(of_split[0].split))


def _waves(searches: Sequence[Search], runner: JobRunner, may_add: bool) -> Iterator[list[Job]]:
    """Yield the runs of some searches, wave by wave. Each must be recorded before the next."""
    plan = searches[0].plan
    # What must still be affordable afterwards: the leaders' second try, and two looks.
    later = (LEADERS * plan.study.tuning_seeds + 2 * plan.seeds) * [x.candidate for x in searches]
    count = plan.study.trials if plan.study.budget is None else max(runner.state.trials, 1)
    runner.state = replace(runner.state, trials=count)
    yield first_jobs(searches, range(count))
    while may_add and count < plan.study.trials:
        wave = first_jobs(searches, range(count, count + 1))
        if not is_affordable(wave, runner, later):
            break
        runner.state = replace(runner.state, trials=(count := count + 1))
        yield wave
    if count == 1:
        return
    more, widening = max(2, count // 4), searches
    *early, last = (range(count + k * more, count + (k + 1) * more) for k in range(_WIDENINGS))
    for numbers in early:
        widening, wave = _widen(widening, numbers, runner, later)
        yield wave
    yield _choose(searches)
    # The second tries may have put a setting first that is at an edge.
    widening, wave = _widen(searches, last, runner, later)
    yield wave
    yield _choose(widening)


def is_affordable(jobs: Sequence[Job], runner: JobRunner, besides: Sequence[str] = ()) -> bool:
    """Whether the runs are there already, or the budget has time for them and for some others."""
    new = [job.candidate for job in jobs if not runner.has(job)]
    return not new or runner.affords([*new, *besides])


def _choose(searches: Sequence[Search]) -> list[Job]:
    """Make the leading settings the finalists, and give the runs that try those a second time."""
    again = []
    for each in searches:
        each.finalists = []
        each.finalists = each.order[:LEADERS]
        fresh = [k for k in each.finalists if k not in each.tried_again and len(each.points) > 1]
        again += [job for k in fresh for job in each.jobs(each.points[k], again=True)]
        each.tried_again.update(fresh)
    return again


def _widen(
    searches: Sequence[Search], numbers: range, runner: JobRunner, later: list[str]
) -> tuple[list[Search], list[Job]]:
    """Try the settings of these numbers on each split where a range is too narrow.

    All candidates on that split get as many. It returns their searches, and the runs.
    """
    wave: list[Job] = []
    widened = []
    for split in sorted({each.split for each in searches}):
        own = [(each, _stretches(each, runner)) for each in searches if each.split == split]
        jobs = [
            job
            for number, (each, stretches) in itertools.product(numbers, own)
            for job in each.jobs(_further_point(each, stretches, number, numbers))
        ]
        waiting = [job.candidate for job in wave if not runner.has(job)]
        if any(x for _, x in own) and is_affordable(jobs, runner, [*waiting, *later]):
            wave += jobs
            for each, stretches in own:
                each.space |= {key: x.joined(each.space[key]) for key, x in stretches.items()}
                widened.append(each)
    return widened, wave


def _stretches(search: Search, runner: JobRunner) -> dict[str, Interval]:
    """What is to be added to each range of a search."""
    found = {key: search.beyond(key, side, runner) for key, _, side in search.edges()}
    return {key: stretch for key, stretch in found.items() if stretch}


def _further_point(
    search: Search, stretches: dict[str, Interval], number: int, numbers: range
) -> Point:
    """The best setting moved into the ranges' extensions, or else the next quasi-random one."""
    share = (numbers.index(number) + 1) / len(numbers)
    moved = {
        key: stretch.at(share if stretch.low == search.range_of(key).high else 1 - share)
        for key, stretch in stretches.items()
    }
    return search.best | moved if stretches else search.point(number)


def _run(searches: Sequence[Search], jobs: Sequence[Job], runner: JobRunner) -> None:
    by_place = {(each.candidate, each.split): each for each in searches}
    for job, rank in zip(jobs, runner.tune(jobs), strict=True):
        by_place[job.candidate, job.split].record(job.point, rank)
