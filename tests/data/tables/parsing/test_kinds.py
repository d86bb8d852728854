import io

import numpy as np
import pandas as pd
import pytest

RANDOM = np.random.default_rng(0)
ROWS = 600
CODES = RANDOM.choice(np.arange(1000, 1040) * 7, ROWS)
REST = {"area": RANDOM.normal(size=ROWS).round(3), "price": RANDOM.normal(size=ROWS).round(3)}


def kinds(found):
    return {column.name: column.kind for column in found.preparation.columns}


def csv(index=False, **columns):
    return pd.DataFrame(columns | REST).to_csv(index=index)


def parquet(frame):
    frame.to_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("place", csv(place=[f"{x:05}" for x in CODES])),
        ("place", csv(place=[f"{x + 90000}" for x in CODES[:-1]] + ["00501"])),
        ("place", parquet(pd.DataFrame({"place": CODES.astype(str)} | REST))),
        ("place", parquet(pd.DataFrame({"place": pd.Categorical(CODES)} | REST))),
        *(
            (x, csv(**{x: CODES}))
            for x in ("store_id", "StoreID", "Zip Code", "productCode", "dept_no")
        ),
    ],
    ids=range(9),
)
def test_codes_are_categories_until_a_setting_says_otherwise(load, name, content):
    found = load(content)
    assert kinds(found)[name] == "category"
    assert "taken for codes, unless data.numeric lists them" in found.notes[0]
    assert kinds(load(content, numeric=[name]))[name] == "number"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rooms", csv(rooms=CODES)),
        ("lines_of_code", csv(lines_of_code=CODES)),
        ("size", csv(size=[*map(str, range(1, 300)), *map(str, range(300)), "05"])),
        ("size", parquet(pd.DataFrame({"size": (CODES / 8).astype(str)} | REST))),
    ],
    ids=range(4),
)
def test_quantities_stay_numbers(load, name, content):
    assert kinds(load(content))[name] == "number"


def test_a_code_is_found_in_new_rows_that_have_lost_its_zeros(load):
    found = load(csv(place=[f"{x:05}" for x in CODES]))
    new = found.preparation.read({"place": CODES, "area": REST["area"]})
    np.testing.assert_array_equal(found.preparation.expand(new.compact), found.train.inputs)


SAMPLED = pd.DataFrame(REST).sample(frac=0.7, random_state=0)


@pytest.mark.parametrize(
    "content",
    [
        SAMPLED.to_csv(),
        parquet(SAMPLED),
        pd.concat([SAMPLED[:200], SAMPLED[100:]]).to_csv(),
        SAMPLED.reset_index().to_csv(index=False),
        SAMPLED.rename_axis("Unnamed: 0").reset_index().to_csv(),
    ],
    ids=range(5),
)
def test_a_saved_index_is_no_input(load, content):
    found = load(content)
    assert kinds(found) == {"area": "number"}
    assert "left out (a saved index; data.keep keeps them)" in found.notes[-1]


def test_an_index_beside_numbered_columns_is_no_input(load):
    assert kinds(load(SAMPLED.set_axis([0, 1], axis=1).to_csv(), "-1")) == {"0": "number"}


@pytest.mark.parametrize(("name", "first"), [("year", 1), ("Jahr", 1401), ("t", 1551), ("", 1551)])
def test_running_years_are_an_input(load, name, first):
    assert len(kinds(load(csv(**{name: np.arange(first, first + ROWS)})))) == 2


POWER = [f"{40 + k % 200} bhp" for k in range(ROWS)]


def test_bare_numbers_among_a_unit_are_in_that_unit(load):
    found = load(csv(power=["0", *POWER[1:]]))
    assert found.train.inputs[:3, 0].tolist() == [0, 41, 42]
    assert (found.notes[0], found.warnings) == ("power: numbers in bhp", ())
    [warning] = load(csv(power=[*POWER[1:], "90"])).warnings
    assert warning.startswith("'90' in column 'power', line 601 of t.csv, has no unit")
    new = found.preparation.read({"power": ["0", "0", "74 BHP"], "area": [0, 0, 0]})
    assert new.compact[:, 0].tolist() == [0, 0, 74]


@pytest.mark.parametrize("others", [3, ROWS // 2 - 1])
def test_cells_in_another_unit_are_named_and_the_hint_keeps_the_good_ones(load, refused, others):
    content = csv(power=[*POWER[:-others], *(f"{50 + k} kW" for k in range(others))])
    said = refused(content)
    assert (
        f"'50 kW' in column 'power', line {ROWS - others + 2} of t.csv, is not a number in bhp"
        in said
    )
    assert "data.numeric" in said
    inputs = load(content, numeric=["power"]).train.inputs
    assert (inputs[:2, 0].tolist(), inputs[:, 1].sum()) == ([40, 41], others)


def test_a_few_answers_with_units_stay_categories(load):
    answers = ["< 1 year", "1 year", "2 years", "3 years", "4 years", "10+ years"]
    assert kinds(load(csv(job=answers * 100)))["job"] == "category"


@pytest.mark.slow
@pytest.mark.parametrize(
    "spelling",
    [
        "%Y%m%dT%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d %H%M%S",
        "%Y:%m:%d %H:%M:%S",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S EDT",
        "%m/%d/%Y %I:%M:%S %p EDT",
        "%a %b %d %H:%M:%S EDT %Y",
        "%a %b %d %H:%M:%S -0400 %Y",
        "%Y-%m-%d %H:%M:%S -0400 EDT",
        "%Y-%m-%dT%H:%M:%S-04:00[America/New_York]",
        "%d/%b/%Y:%H:%M:%S -0400",
    ],
)
def test_a_timestamp_is_the_same_time_in_every_spelling(load, spelling):
    times = pd.date_range("2023-05-01 03:04:05", periods=ROWS, freq="77min")
    local = times - pd.Timedelta(hours=4 * ("EDT" in spelling or "-04" in spelling))
    found, expected = load(csv(when=local.strftime(spelling))), load(csv(when=times))
    assert found.warnings == ()
    assert found.digest == expected.digest


def test_digits_with_a_time_are_dates_on_request(load):
    times = pd.date_range("2023-05-01 03:04:05", periods=ROWS, freq="77min")
    found = load(csv(when=times.strftime("%Y%m%d%H%M%S")), dates=["when"])
    assert found.digest == load(csv(when=times)).digest


def test_an_ambiguous_zone_is_taken_for_utc_with_a_warning(load):
    times = pd.date_range("2023-05-01", periods=ROWS, freq="77min")
    found = load(csv(when=times.strftime("%Y-%m-%d %H:%M IST")))
    assert found.digest == load(csv(when=times)).digest
    assert "time zone that is unknown or ambiguous" in found.warnings[0]
