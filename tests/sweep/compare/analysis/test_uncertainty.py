import numpy as np
import pytest
from scipy import stats

from tests.sweep.compare.made_up import scores
from toolkit.data.splits import BLOCKS
from toolkit.sweep.compare.analysis.uncertainty import Scores, Uncertainty, weighted_sum


def test_with_seeds_alone_it_is_students_test():
    values = np.random.default_rng(0).normal(0.5, size=10)
    found = Uncertainty.of(scores(values))
    assert found.error == pytest.approx(stats.sem(values))
    assert found.p_value == pytest.approx(stats.ttest_1samp(values, 0).pvalue)
    assert found.half_width(0.025) > stats.t.ppf(0.975, 9) * stats.sem(values)


def test_splits_that_differ_count_as_the_units():
    values = np.array([[1.0, 1.0], [2, 2], [4, 4]])
    assert Uncertainty.of(scores(values)).error == pytest.approx(stats.sem([1, 2, 4]))


def test_the_error_that_rows_give_both_candidates_cancels():
    first, second = scores([[5, 5.1]], rows=1600), scores([[4, 4.2]], rows=1412)
    lead = Uncertainty.of(weighted_sum([(1, first), (-1, second)]))
    assert (Uncertainty.of(first).rows ** 0.5, lead.rows**0.5) == pytest.approx((1600, 188))


def test_no_number_of_seeds_lessens_the_error_of_the_rows():
    found = Uncertainty.of(scores([[0.1, 0.3]], rows=0.02)).with_more(seeds=1e6)
    assert found.error == pytest.approx(0.02, rel=1e-4)


def test_the_three_parts_add_up_to_the_true_variance():
    """The rows give 0.5, 8 runs 1/8 and 0.25/8, and 4 splits 2/4."""
    random, found = np.random.default_rng(0), []
    for _ in range(1500):
        blocks = random.normal(0, 0.5**0.5, BLOCKS) + random.normal(size=(4, 2, BLOCKS))
        blocks /= BLOCKS**0.5
        values = blocks.sum(-1) + random.normal(0, 2**0.5, (4, 1)) + random.normal(0, 0.5, (4, 2))
        found.append(Uncertainty.of(Scores(values, blocks - blocks.mean(-1, keepdims=True))))
    assert np.var([each.mean for each in found]) == pytest.approx(1.156, rel=0.1)
    assert np.mean([each.error**2 for each in found]) == pytest.approx(1.156, rel=0.1)


def test_runs_that_agree_by_chance_do_not_give_certainty():
    assert Uncertainty.of(scores([[3.0, 3.0]])).half_width(0.025) > 3
