"""`make bench-verdicts`: how often a decision is wrong, in simulated studies.

Only training is simulated. The tuning, the looks and the decision are the real ones. A run scores
its candidate's true value, less a loss for missing the best rate, plus noise from four sources:
the held-out rows, the training rows, the seed, and the seed's way with each row. Their sizes and
the sharpness of the peak vary from study to study.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from toolkit.config.schema import StudySettings
from toolkit.data.splits import BLOCKS
from toolkit.storage.sweep_records import ComparisonDesign, ComparisonState
from toolkit.sweep.compare.analysis.decision import Decision, Evidence
from toolkit.sweep.compare.analysis.uncertainty import Scores
from toolkit.sweep.compare.plan import Plan
from toolkit.sweep.compare.procedure import compare, expected_jobs
from toolkit.sweep.search.space import RATE, Interval

RATES = Interval(1e-4, 0.1, log=True)
SPLITS = 4


class SimulatedRuns:
    """A `JobRunner` whose runs are random numbers. Its budget is a number of runs."""

    def __init__(self, truths: dict[str, float], random: np.random.Generator, budget: int) -> None:
        self.state, self.looks, self.runs = ComparisonState(), 0, {}
        self.peak, self.sharpness = random.uniform(0.3, 0.7), 10 ** random.uniform(0.5, 2.2)
        self._truths, self._random, self._budget = truths, random, budget
        self._sizes = dict(zip(("rows", "train", "seed"), random.uniform(0, 1, 3), strict=True))
        self._drawn: dict[tuple, np.ndarray] = {}

    def _noise(self, *key: object) -> np.ndarray:
        """One value for each block, which is the same whenever the key is."""
        if key not in self._drawn:
            self._drawn[key] = self._random.normal(size=BLOCKS)
        return self._drawn[key]

    def _true_score(self, job, shift: float = 0.0) -> float:
        missed = RATES.share_of(job.point[RATE]) - self.peak - shift if job.point else 0.0
        train = self._sizes["train"] * self._noise("train", job.candidate, job.split)[0] / 2
        seed = self._sizes["seed"] * self._random.normal()
        return self._truths[job.candidate] - self.sharpness * missed**2 + train + seed

    def _validated(self, job) -> tuple[float]:
        """A split's validation rows favour a rate that is a little off."""
        shift = 0.05 * self._noise("val", job.candidate, job.split)[0]
        return (self._true_score(job, shift) + self._random.normal(),)

    def _tested(self, job) -> tuple[float, np.ndarray]:
        """A split holds out a part of each block, and each round of splits holds out all of it."""
        round_, place = divmod(job.split, SPLITS)
        parts = np.array([self._noise("part", job.candidate, round_, k) for k in range(SPLITS)])
        rows = self._noise("rows", job.candidate) + SPLITS**0.5 * (parts[place] - parts.mean(0))
        blocks = (self._sizes["rows"] * rows / 2 + self._random.normal(size=BLOCKS)) / BLOCKS**0.5
        return self._true_score(job) + blocks.sum(), blocks - blocks.mean()

    def _result(self, job):
        if (key := _key(job)) not in self.runs:
            self.runs[key] = self._validated(job) if job.stage == "tune" else self._tested(job)
        return self.runs[key]

    def start(self, jobs):
        pass

    def tune(self, jobs):
        return [self._result(job) for job in jobs]

    def confirm(self, jobs) -> Evidence:
        runs: dict[str, dict[int, list]] = {name: {} for name in self._truths}
        for job in jobs:
            runs[job.candidate].setdefault(job.split, []).append(self._result(job))
        scores = {
            name: Scores(
                *(np.array([[x[part] for x in own[k]] for k in sorted(own)]) for part in (0, 1))
            )
            for name, own in runs.items()
        }
        return Evidence("test/score", 1, scores, SPLITS)

    def allows(self, candidate, point) -> bool:
        return True

    def has(self, job) -> bool:
        return _key(job) in self.runs

    def affords(self, candidates) -> bool:
        return not self._budget or len(self.runs) + len(list(candidates)) <= self._budget

    def goes_on(self, decision) -> None:
        self.looks += 1


def _key(job) -> tuple:
    return job.stage, job.candidate, job.split, job.seed, *job.point.values()


def plan_for(names, **settings) -> Plan:
    study = StudySettings(**{"margin": 0.0, "trials": 8} | settings)
    design = ComparisonDesign([[]] * SPLITS, 0, 0, 0, "", {x: {RATE: "0.001"} for x in names})
    return Plan(study, design, {name: {RATE: RATES} if study.trials else {} for name in names})


def study(count: int, gap: float, budget: bool, seed: int, **settings) -> tuple[bool, bool, bool]:
    """Whether the bound failed, a wrong winner was named, and the right one was.

    The first candidate is `gap` ahead of the others. A budget is four times the planned runs.
    """
    truths = {str(k): 0.0 if k else gap for k in range(count)}
    plan = plan_for(truths, budget="1h" if budget else None, search_seed=seed % 16, **settings)
    random = np.random.default_rng([count, seed])
    decision = compare(plan, SimulatedRuns(truths, random, 4 * budget * expected_jobs(plan)))
    assert isinstance(decision, Decision)
    is_right = bool(gap) and decision.winner == "0"
    failed = gap - truths[decision.recommended] > decision.regret
    return failed, bool(decision.winner) and not is_right, is_right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    seeds = range(parser.parse_args().studies)
    print("| Candidates | True gap | Budget | Bound fails | Wrong winner | Right winner |")
    with ProcessPoolExecutor() as pool:
        for count in (2, 5, 15):
            for gap in (0, 1):
                for budget in (False, True):
                    found = list(pool.map(partial(study, count, gap, budget), seeds, chunksize=20))
                    shares = " | ".join(f"{x:.1%}" for x in np.mean(found, axis=0))
                    print(
                        f"| {count} | {gap} | {'yes' if budget else 'no'} | {shares} |", flush=True
                    )
