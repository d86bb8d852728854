import pytest

from toolkit.sweep.report.scales import Scale, number_text


@pytest.mark.parametrize(
    ("scale", "labels"),
    [
        (Scale(0.87, 1.02), "0.90 0.95 1.00"),
        (Scale(-0.012, 0.021), "-0.010 -0.005 0 0.005 0.010 0.015 0.020"),
        (Scale(0, 2.1, whole=True), "0 1 2"),
        (Scale(0, 63_000), "0 10k 20k 30k 40k 50k 60k"),
        (Scale(5e-6, 0.2, log=True), "1e-5 0.0001 0.001 0.01 0.1"),
        (Scale(0.9, 11, log=True), "1 2 5 10"),
    ],
)
def test_ticks_are_round(scale, labels):
    assert [label for _, label in scale.ticks] == labels.split()


def test_places_are_in_per_cent():
    assert Scale(2, 6).at(3) == 25
    assert Scale(0.01, 100, log=True).at(10) == 75


@pytest.mark.parametrize("values", [[], [0.0], [5, 5], [1, 1 + 1e-15], [1e-30, 1e30], [-1e30, 1]])
def test_any_values_get_an_axis(values):
    scale = Scale.around(values)
    assert all(x in scale for x in values)
    assert 2 <= len({label for _, label in scale.ticks}) <= 8


def test_numbers_have_four_digits():
    shown = [number_text(x) for x in (0.98114, 51234.6, -2.5, 3e-7, 0, None)]
    assert shown == ["0.9811", "51,235", "-2.500", "3.000e-07", "0.000", "–"]
