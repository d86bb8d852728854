"""The ranking over tasks, against hand calculation and SciPy."""

import numpy as np
import pytest
from scipy import stats

from toolkit.sweep.benchmark.ranking import overall_of
from toolkit.sweep.compare.analysis.decision import Decision, Evidence
from toolkit.sweep.compare.analysis.standings import against_baseline, standings_of
from toolkit.sweep.compare.analysis.uncertainty import Scores


def verdict(sign, **runs):
    """The part of a verdict that the ranking reads. `a` is the baseline."""
    scores = {
        k: Scores(sign * np.array([x], float), np.zeros((1, len(x), 50))) for k, x in runs.items()
    }
    decision = Decision(Evidence("test/score", sign, scores), 0.5, 0.95)
    return {
        "direction": "max" if sign > 0 else "min",
        "standings": standings_of(decision, "a"),
        **{"baseline": "a", "confidence": 0.95, "chosen_afterwards": []},
        "recommended": decision.recommended,
    }


def around(mean, spread=0.01, turn=0):
    return mean + spread * np.roll([-2, -1, 0, 1, 2, 0], turn)


def rows_of(**verdicts):
    overall = overall_of(verdicts, ["a", "b", "c"])
    return overall, {row["name"]: row for row in overall["candidates"]}


def test_ranks_outcomes_improvements_and_profiles_by_hand():
    overall, rows = rows_of(
        right=verdict(1, a=around(80), b=around(88, turn=1), c=around(80, turn=2)),
        wrong=verdict(-1, a=around(10), b=around(8, turn=1), c=around(12, turn=2)),
        noisy=verdict(-1, a=around(50), b=around(51, 9, 1), c=around(50.2, turn=2)),
    )
    assert list(rows) == ["b", "a", "c"]
    assert [x["mean_rank"] for x in rows.values()] == pytest.approx([5 / 3, 5.5 / 3, 7.5 / 3])
    assert rows["c"]["ranks"] == {"right": 2.5, "wrong": 3, "noisy": 2}
    # On the last task, noise hides b's difference, and c's is certain but within the margin.
    assert [[rows[x][key] for key in ("wins", "ties", "losses")] for x in "bc"] == [
        [2, 1, 0],
        [0, 2, 1],
    ]
    gains = [0.1, 0.2, -0.02]
    assert list(rows["b"]["improvements"].values()) == pytest.approx(gains)
    low, high = stats.ttest_1samp(gains, 0).confidence_interval(0.95)
    assert rows["b"]["improvement"] == pytest.approx({"mean": 0.28 / 3, "low": low, "high": high})
    np.testing.assert_allclose(rows["b"]["profile"], [[0, 2 / 3], [0.02, 1]])
    np.testing.assert_allclose(rows["a"]["profile"], [[0, 1 / 3], [8 / 88, 2 / 3], [0.25, 1]])
    assert overall["recommended"] == "b"
    assert "b wins 2, ties 1 and loses 0. Its mean improvement is +9.33%" in overall["statement"]
    assert "which includes 0" in overall["statement"]


def test_a_candidate_that_diverges_ranks_last_and_loses():
    lost = np.full(6, np.nan)
    overall, rows = rows_of(
        one=verdict(1, a=around(-2), b=lost, c=around(-1, turn=1)),
        two=verdict(1, a=lost, b=around(5), c=lost),
    )
    assert [list(rows[x]["ranks"].values()) for x in "abc"] == [[2, 2.5], [3, 1], [1, 2.5]]
    assert [[rows[x][key] for key in ("wins", "ties", "losses")] for x in "bc"] == [
        [1, 0, 1],
        [1, 1, 0],
    ]
    assert rows["c"]["improvements"] == {"one": pytest.approx(0.5), "two": None}
    assert rows["b"]["profile"] == [[0, 0.5]]
    assert "leaves out tasks" in overall["scope"]
    assert rows_of(one=verdict(1, a=lost, b=lost, c=lost))[0]["recommended"] is None


def test_a_score_of_zero_has_no_share():
    _, rows = rows_of(one=verdict(-1, a=np.zeros(6), b=np.zeros(6), c=around(3)))
    assert [rows[x]["improvements"]["one"] for x in "bc"] == [0, None]
    assert [rows[x]["profile"] for x in "bc"] == [[[0, 1]], []]


def test_equal_candidates_tie_as_often_as_the_confidence_says():
    rng = np.random.default_rng(0)
    found = [verdict(1, a=rng.normal(0, 9, 8), b=rng.normal(0, 9, 8)) for _ in range(400)]
    decided = sum(each["standings"]["b"]["outcome"] != "tie" for each in found)
    assert decided <= stats.binom.ppf(0.99, 400, 0.05)


def test_the_sentence_on_a_baseline_says_that_its_tests_are_uncorrected():
    found = verdict(1, a=[1, 2, 3], b=[11, 12.1, 13], c=[2, 1, 3], d=[-9, -8.1, -7])
    assert against_baseline("a", found["standings"]) == (
        "Against a, not corrected for multiple comparisons: b wins; c ties; d loses."
    )
