import numpy as np
import pandas as pd
import pytest

from toolkit import data

RANDOM = np.random.default_rng(0)
AREA, PRICE = RANDOM.normal(100, 25, (2, 400)).round(1)


def spoilt(value, rows=(5, 300), values=AREA):
    values = values.copy()
    values[list(rows)] = value
    return values


@pytest.fixture
def warnings_of(write):
    def warnings_of(area, price=PRICE, **settings):
        file = write("t.csv", pd.DataFrame({"area": area, "price": price}).to_csv(index=False))
        return data.table(str(file), "price", cache=False, **settings).warnings

    return warnings_of


@pytest.mark.parametrize("value", [9999999, -200, -999, -1, 54321.5, -4e6])
def test_an_odd_value_is_named_with_its_lines_and_a_fix_that_works(warnings_of, value):
    [warning], cell = warnings_of(spoilt(value)), f"{value:.10g}"
    assert warning.startswith("'area' ")
    assert f"in line 7, line 302 of t.csv: {cell}." in warning
    assert ("missing-value marker" in warning) == (value in (9999999, -200, -999, -1))
    assert f"'data.missing=[{cell}]', or train with data.scaling=robust" in warning
    assert warnings_of(spoilt(value), missing=[cell]) == ()


def test_a_mark_in_most_rows_is_found(warnings_of):
    assert "line 2, line 3, line 4 and 297 more" in warnings_of(spoilt(-200, range(300)))[0]


def test_an_odd_target_is_named(warnings_of):
    [warning] = warnings_of(AREA, spoilt(8e6, [9], PRICE))
    assert warning.startswith("'price' is far from the other values")
    assert warning.endswith("as missing in every column with 'data.missing=[8000000]'.")


def test_an_odd_date_is_named(warnings_of):
    days = [*pd.date_range("2024-01-01", periods=399).strftime("%Y-%m-%d"), "1900-01-01"]
    assert "line 401 of t.csv: 1900-01-01." in warnings_of(days)[0]
    assert warnings_of(days, missing=["1900-01-01"]) == ()


def test_lines_are_counted_across_blank_ones_and_cells_of_several(write):
    lines = [f'{x},{y},"a\nb"\n\n' for x, y in zip(spoilt(1e7, [2]), PRICE, strict=True)]
    found = data.table(str(write("t.csv", "area,price,note\n" + "".join(lines))), "price")
    assert "in line 8 of t.csv" in found.warnings[0]


def test_a_far_value_in_a_test_file_is_named(warnings_of, write):
    test = write("test.csv", "area,price\n100.25,1\n99999,2\n")
    warning = warnings_of(AREA, test_path=str(test))[0]
    assert "'area' is far outside the training data" in warning
    assert "line 3 of test.csv: 99999." in warning


def test_skew_is_named_until_a_scaling_mends_it(warnings_of):
    skewed = np.exp(np.random.default_rng(1).normal(6, 3, 400)).round()
    [warning] = warnings_of(skewed)
    assert warning.startswith("'area' is so skewed")
    assert warning.endswith("Train with data.scaling=quantile.")
    assert warnings_of(skewed, scaling="quantile") == warnings_of(skewed, scaling="robust") == ()


ORDINARY = {
    "normal": lambda random, size: random.normal(size=size),
    "exponential": lambda random, size: random.exponential(size=size),
    "lognormal": lambda random, size: random.lognormal(0, 0.7, size),
    "mostly zero": lambda random, size: random.exponential(9, size) * (random.random(size) < 0.03),
    "signs": lambda random, size: random.integers(-1, 2, size),
    "from minus one": lambda random, size: random.integers(-1, 30, size),
    "up to 99": lambda random, size: random.integers(0, 100, size),
}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("size", [400, 50_000])
def test_ordinary_columns_get_no_warning(kind, size):
    inputs = ORDINARY[kind](np.random.default_rng(0), (size, 20))
    assert data.from_arrays(inputs, np.arange(size) % 2).warnings == ()


def test_arrays_are_screened_too_and_many_warnings_are_cut_short():
    inputs = np.stack([AREA, *[spoilt(1e7)] * 9], axis=1)
    warnings = data.from_arrays(inputs, PRICE).warnings
    assert warnings[0].startswith("feature 1 is far from the other values")
    assert "in row 5, row 300 of the arrays" in warnings[0]
    assert warnings[5:] == ("4 more column(s) have such values.",)


def test_an_outlier_of_a_large_array_is_found_between_the_sampled_rows(monkeypatch):
    monkeypatch.setattr("toolkit.data.numeric.checks._SCREENED_VALUES", 100)
    found = data.from_arrays(np.stack([AREA, spoilt(1e7, [301])], axis=1), PRICE)
    assert "in row 301 of the arrays" in found.warnings[0]


def test_new_examples_far_outside_training_are_named(write):
    file = write("t.csv", pd.DataFrame({"area": AREA, "price": PRICE}).to_csv(index=False))
    table, arrays = data.table(str(file), "price"), data.from_arrays(AREA[:, None], PRICE)
    for preparation, place in ((table.preparation, "row 3"), (arrays.preparation, "row 2")):
        assert not preparation.read([[-50], [300]]).warnings
        [warning] = preparation.read([[-50], [300], [1e39]]).warnings
        assert f"{place} of the input: 1e+39" in warning
