import numpy as np

from toolkit.sweep.search.space import Choice, Interval, as_interval, central_point, even_point


def test_candidates_get_the_same_points_each_in_its_own_range():
    rate = as_interval("", "tag(log, interval(1e-4, 1))")
    first = {"optimizer.lr": rate, "depth": as_interval("", "int(interval(1, 4))")}
    second = {"act": Choice(("a", "b")), "optimizer.lr": Interval(0.0, 1.0)}
    ours, theirs = ([even_point(x, k, 0, 3) for k in range(16)] for x in (first, second))
    shares = [1 + np.log10(float(each["optimizer.lr"])) / 4 for each in ours]
    np.testing.assert_allclose(shares, [float(each["optimizer.lr"]) for each in theirs], atol=2e-4)
    assert sorted(int(16 * share) for share in shares) == list(range(16))
    assert sorted(each["depth"] for each in ours) == sorted("1234" * 4)
    assert sorted(each["act"] for each in theirs) == sorted("ab" * 8)
    assert even_point(first, 0, 0, 2) != ours[0]


def test_a_range_grows_on_its_own_scale():
    assert Interval(1e-3, 0.1, log=True).beyond(1, np.log(10)) == Interval(0.1, 1.0, log=True)
    assert Interval(0.5, 0.9).beyond(-1, 0.2) == Interval(0.3, 0.5)


def test_the_central_point_is_one_of_those_given():
    points = [{"lr": x} for x in ("1e-4", "0.03", "0.01", "0.02", "1.0")]
    assert central_point(points, {"lr": Interval(1e-4, 1, log=True)}) == {"lr": "0.02"}
