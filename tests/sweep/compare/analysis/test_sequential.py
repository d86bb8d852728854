import numpy as np
import pytest
from scipy import stats

from toolkit.sweep.compare.analysis.sequential import _chance_of_crossing, critical_value


@pytest.mark.parametrize(("looks", "boundary"), [(2, 2.178), (5, 2.413), (10, 2.555)])
def test_pococks_published_boundaries_are_crossed_as_often_as_they_should_be(looks, boundary):
    gaps = np.diff(np.log(np.arange(1, looks + 1)))
    assert _chance_of_crossing(np.full(looks, boundary), gaps) == pytest.approx(0.025, rel=0.03)


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("rows", [0, 0.05, 1])
def test_looking_after_every_step_keeps_the_error_rate(step, rows):
    random, runs, paths = np.random.default_rng(0), np.arange(step, 201, step), 20_000
    errors = np.cumsum(random.normal(0, step**0.5, (paths, len(runs))), axis=1) / runs
    z = (errors + random.normal(0, rows**0.5, (paths, 1))) / np.sqrt(rows + 1 / runs)
    crossed = (z > [critical_value(0.025, n, step, rows, 1 / n) for n in runs]).any(axis=1).sum()
    assert 0.02 * paths < crossed < stats.binom.ppf(0.99, paths, 0.025)
    assert (z > stats.norm.ppf(0.975)).any(axis=1).mean() > 0.03


def test_where_runs_change_nothing_looking_again_costs_nothing():
    assert critical_value(0.025, 40, 4, 1.0, 0.0) == pytest.approx(1.959964)
