"""The course of a comparison, with simulated runs whose truth is known."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from benchmarks.verdicts import RATES, SimulatedRuns, plan_for, study
from toolkit.sweep.compare.procedure import compare, expected_jobs
from toolkit.sweep.search.space import RATE


def carried_out(truths, peak=0.5, runs=0, **settings):
    runner = SimulatedRuns(truths, np.random.default_rng(0), runs)
    runner.peak, runner.sharpness = peak, 200
    return compare(plan_for(truths, **settings), runner), runner


def rates(runner, stage, name="a"):
    return [key[4] for key in runner.runs if key[:2] == (stage, name)]


def test_the_defaults_are_tried_and_the_leaders_run_again_on_another_seed():
    _, runner = carried_out({"a": 0, "b": 0})
    for split in range(4):
        own = [key[3:] for key in runner.runs if key[:3] == ("tune", "a", split)]
        assert own[0][1] == "0.001"
        assert sorted(Counter(seed for seed, _ in own).values()) == [3, 8]
    tuning, confirming = ({x[3] for x in runner.runs if x[0] == y} for y in ("tune", "confirm"))
    assert len(confirming - tuning) == 12
    assert len(runner.runs) == expected_jobs(plan_for("ab"))


def test_a_range_whose_edge_does_best_is_widened_with_equal_budgets():
    _, runner = carried_out({"a": 0, "b": 0}, peak=1.6)
    assert all(abs(RATES.share_of(x) - 1.6) < 0.3 for x in rates(runner, "confirm"))
    assert runner.state.widened["a"][RATE][1] > 1
    tried = Counter(key[1:3] for key in runner.runs if key[0] == "tune" and key[3] % 200_000 == 0)
    assert all(tried["a", split] == tried["b", split] > 8 for split in range(4))


def test_a_budget_adds_runs_for_the_contenders_alone_until_it_is_decided():
    truths = {"a": 0, "b": 0, "out": -30}
    decision, runner = carried_out(truths, runs=5000, budget="1h", margin=1.2)
    assert (decision.is_decided, runner.looks > 0) == (True, True)
    assert len(rates(runner, "confirm")) > len(rates(runner, "confirm", "out")) == 12
    assert len(runner.runs) < 5000


def test_a_budget_is_kept_by_trying_fewer_settings():
    _, runner = carried_out({"a": 0, "b": 0}, runs=110, budget="1h", trials=16)
    assert 1 < runner.state.trials < 16
    assert len(runner.runs) <= 110


def test_going_through_it_again_trains_nothing_and_decides_the_same():
    settings = {"budget": "1h", "margin": 0.5}
    first, runner = carried_out({"a": 0, "b": 0}, runs=600, **settings)
    before = dict(runner.runs)
    assert compare(plan_for("ab", **settings), runner).regrets == first.regrets
    assert runner.runs.keys() == before.keys()


@pytest.mark.slow
@pytest.mark.parametrize("budget", [False, True])
@pytest.mark.parametrize(("count", "studies"), [(2, 200), (5, 60), (15, 20)])
def test_simulated_studies_are_seldom_wrong(count, studies, budget):
    """`make bench-verdicts` runs 1,000 of each."""
    for gap in (0, 1):
        found = np.sum([study(count, gap, budget, seed, trials=3) for seed in range(studies)], 0)
        assert max(found[:2]) <= stats.binom.ppf(0.95, studies, 0.05)


def test_no_split_waits_for_the_last_wave_of_another():
    events = []

    class Watched(SimulatedRuns):
        def start(self, jobs):
            events.extend({("start", job.stage, job.split) for job in jobs})

        def tune(self, jobs):
            events.extend({("wait", job.stage, job.split) for job in jobs})
            return super().tune(jobs)

    compare(plan_for("ab"), Watched({"a": 0, "b": 0}, np.random.default_rng(0), 0))
    first_waves = [("start", "tune", split) for split in range(4)]
    assert events[:7] == [
        *first_waves,
        ("wait", "tune", 0),
        ("start", "tune", 0),
        ("wait", "tune", 1),
    ]
    last_wait = max(k for k, event in enumerate(events) if event[0] == "wait")
    assert sum(event[:2] == ("start", "confirm") for event in events[:last_wait]) == 3


def test_a_large_gap_is_found():
    assert np.mean([study(2, 4, False, seed)[2] for seed in range(30)]) > 0.8
