"""The procedure of a comparison: tune, confirm, and under a budget add runs until decided.

It trains nothing itself, so simulations run this very code. A resume or an extension goes through
it from the start, and finds most of its runs done.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from toolkit.config.overrides import MAX_TRIALS
from toolkit.sweep.compare.analysis.decision import Decision
from toolkit.sweep.compare.plan import Job, JobRunner, Plan
from toolkit.sweep.compare.tuning import LEADERS, Search, first_jobs, is_affordable, tune
from toolkit.sweep.search.space import Interval, edge_warning

Sizes: TypeAlias = dict[str, list[int]]
"""Each candidate's number of splits, and of confirming seeds on each."""

_GROWTH = 1.5
# Runs are no longer added for a part of the variance that is smaller than this.
_LEAST_SHARE = 0.05


def opening_jobs(plan: Plan) -> list[Job]:
    """The runs that a comparison begins with, which depend on no result."""
    searches = _searches(plan, sizes := _least_sizes(plan, {}))
    count = plan.study.trials if plan.study.budget is None else 1
    return first_jobs(searches, range(count)) or plan.confirming(sizes, {})


def expected_jobs(plan: Plan) -> int:
    """The number of runs if no range is widened and the budget neither adds nor cuts any."""
    trials, tuned = plan.study.trials, sum(map(bool, plan.spaces.values()))
    tuning = (trials + min(trials, LEADERS) * (trials > 1)) * plan.study.tuning_seeds
    return plan.splits * (tuned * tuning + len(plan.spaces) * plan.seeds)


def compare(plan: Plan, runner: JobRunner) -> Decision | None:
    """Carry a comparison out. The result is its last decision, if the runner gave evidence."""
    sizes: Sizes | None = _least_sizes(plan, runner.state.sizes)
    decision, searches = None, list[Search]()
    while sizes:
        runner.state = replace(runner.state, sizes=sizes)
        if len(wanted := _searches(plan, sizes)) > len(searches):
            searches = wanted
            tune(
                searches,
                runner,
                decision is None,
                partial(_first_confirming, plan, sizes, searches),
            )
            _note_ranges(searches, runner)
        chosen = {(each.candidate, each.split): each.best for each in searches}
        if (evidence := runner.confirm(plan.confirming(sizes, chosen))) is None:
            return None
        decision = Decision(evidence, plan.study.margin, plan.study.confidence)
        options = _larger_sizes(plan, sizes, decision, runner.state.trials)
        sizes = next((x for x in options if _is_within_budget(plan, x, searches, runner)), None)
        if sizes:
            runner.goes_on(decision)
    return decision


def _first_confirming(
    plan: Plan, sizes: Sizes, searches: Sequence[Search], split: int
) -> list[Job]:
    """The confirming runs with the first seed on a split that has been tuned.

    Later seeds wait for all splits, so that more seeds still only add to the list of trials.
    """
    chosen = {(each.candidate, split): each.best for each in searches if each.split == split}
    first = {name: [splits, 1] for name, (splits, _) in sizes.items()}
    return [job for job in plan.confirming(first, chosen) if job.split == split]


def _least_sizes(plan: Plan, reached: Mapping[str, Sequence[int]]) -> Sizes:
    """What the settings ask for, or what the budget has added to that."""
    least = plan.splits, plan.seeds
    return {name: [*map(max, least, reached.get(name, least))] for name in plan.spaces}


def _searches(plan: Plan, sizes: Sizes) -> list[Search]:
    splits = range(max(count for count, _ in sizes.values()))
    tuned = [name for name, space in plan.spaces.items() if space]
    return [Search(plan, name, k) for k in splits for name in tuned if k < sizes[name][0]]


def _larger_sizes(plan: Plan, sizes: Sizes, decision: Decision, trials: int) -> Iterator[Sizes]:
    """The ways to give the contenders more runs, with the most precision for a run first."""
    if plan.study.budget is None or not decision.undecided_leads:
        return
    splits, seeds = map(max, zip(*(sizes[name] for name in decision.contenders), strict=True))

    def grown(*size: int) -> Sizes:
        return sizes | {name: [*size] for name in decision.contenders}

    if grown(splits, seeds) != sizes:
        yield grown(splits, seeds)
    lead = max(decision.undecided_leads, key=lambda x: x.half_width(decision.alpha) - x.mean)
    least, more = _LEAST_SHARE * lead.error**2, math.ceil(_GROWTH * seeds)

    def gain(times_seeds: float, times_splits: float) -> float:
        then = lead.with_more(times_seeds, times_splits)
        return lead.half_width(decision.alpha) - then.half_width(decision.alpha)

    options = []
    # One seed on each split does not show how much is due to seeds.
    if seeds == 1 or lead.seeds > least:
        each = math.inf if seeds == 1 else gain(more / seeds, 1) / ((more - seeds) * splits)
        options += [(each, grown(splits, more)), (-math.inf, grown(splits, seeds + 1))]
    if plan.design.split_seed is not None and lead.seeds + lead.splits > least:
        cost = seeds + any(plan.spaces.values()) * (trials + LEADERS) * plan.study.tuning_seeds
        each = gain(1, 1 + plan.splits / splits) / (plan.splits * cost)
        options.append((each, grown(splits + plan.splits, seeds)))
    yield from (option for _, option in sorted(options, key=lambda each: -each[0]))


def _is_within_budget(plan: Plan, sizes: Sizes, done: Sequence[Search], runner: JobRunner) -> bool:
    """Whether there is time to reach these sizes, with the tuning that new splits need."""
    chosen = {(each.candidate, each.split): each.best for each in done}
    searches, trials = _searches(plan, sizes), runner.state.trials
    new = [each for each in searches if (each.candidate, each.split) not in chosen]
    confirming, repeats = plan.confirming(sizes, chosen), plan.study.tuning_seeds
    if len(confirming) + len(searches) * (trials + LEADERS) * repeats > MAX_TRIALS:
        return False
    leaders = [each.candidate for each in new] * LEADERS * repeats
    return is_affordable([*first_jobs(new, range(trials)), *confirming], runner, leaders)


def _note_ranges(searches: Sequence[Search], runner: JobRunner) -> None:
    """Put into the state which ranges were widened, and which may still be too narrow.

    One split's best value is at an edge by chance where a setting hardly matters, so a warning
    takes more than half of the splits.
    """
    widened: dict[str, dict[str, list[float]]] = {}
    edges: dict[tuple[str, str, int], list[str]] = {}
    for search in searches:
        name = search.candidate
        for key, now in search.space.items():
            if isinstance(now, Interval) and now != search.plan.spaces[name][key]:
                low, high = widened.setdefault(name, {}).get(key, [now.low, now.high])
                widened[name][key] = [min(low, now.low), max(high, now.high)]
        for key, each, side in search.edges() if len(search.points) > 1 else ():
            if each.whole or search.beyond(key, side, runner):
                warning = f"{name}: {edge_warning(key, search.best[key], each)}"
                edges.setdefault((name, key, side), []).append(warning)
    splits = Counter(search.candidate for search in searches)
    common = [own[0] for (name, *_), own in edges.items() if 2 * len(own) > splits[name]]
    runner.state = replace(runner.state, widened=widened, edges=common)
