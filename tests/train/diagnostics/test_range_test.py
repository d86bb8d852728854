from toolkit.train.diagnostics.range_test import has_diverged, suggest_rate


def test_divergence_is_a_climb_of_twice_the_fall():
    settled = [9, 9, 9, 9, 4, 1]
    assert not has_diverged([*settled, 7])
    assert has_diverged([*settled, 7.1])
    assert not has_diverged([1, 2, 4, 8, 16])


def test_the_suggestion_is_a_tenth_of_the_rate_at_the_lowest_loss():
    rates = [1, 2, 3, 4, 5, 6, 7.77, 8]
    assert suggest_rate(rates, [0, 4, 4, 4, 4, 3, 2, 5]) == 0.78
    assert suggest_rate(rates, [4, 4, 4, 4, 4, 4, 3.9, 5]) is None
