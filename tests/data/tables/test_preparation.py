import datetime
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from toolkit import UserError
from toolkit.data.preparation import preparation_from_json

TRAINING = """id;size;town;sold;grade
1;1.250,5;Roma;13/01/2024;good
1;;Pisa;01/02/2024;bad
1;1.125;Roma;03/04/2024;good
"""
ROW = {"sold": datetime.date(2024, 4, 3), "town": "Roma", "size": 1125}
LISTED = [1, 1125.0, "roma ", "2024-04-03"]
SOURCES = {
    "dict": lambda: ROW,
    "dict of text": lambda: {"size": "1.125", "town": "ROMA", "sold": "03/04/2024", "more": None},
    "dicts": lambda: [ROW],
    "columns": lambda: {name: [value] for name, value in ROW.items()},
    "frame": lambda: pd.DataFrame([ROW]).astype({"town": "category", "sold": "datetime64[ns]"}),
    "arrow": lambda: pa.Table.from_pylist([ROW]),
    "lists": lambda: [LISTED],
    "list with the target": lambda: [*LISTED, "good"],
    "array": lambda: np.array([LISTED[1:]], object),
}
FILES = {
    "as in training": "size;town;sold\n1.125;Roma;03/04/2024\n",
    "in another order": "extra,sold,town,size\nx,2024-04-03,Roma,1125.0",
    "no header": "1;1.125;Roma;03/04/2024;good\n",
    "no header, blank target": "1;1.125;Roma;03/04/2024;\n",
    "no header or target": "1 1125 Roma 2024-04-03\n",
    "json": '{"size": 1125, "town": "Roma", "sold": "2024-04-03"}',
}


@pytest.fixture
def trained(load):
    return load(TRAINING, "grade", scale_inputs=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SOURCES, *FILES])
def test_one_row_gets_the_features_that_it_had_in_training(trained, write, name):
    source = SOURCES[name]() if name in SOURCES else write("new.csv", FILES[name])
    reading = trained.preparation.read(source)
    assert (
        trained.preparation.expand(reading.compact).tobytes() == trained.train.inputs[2].tobytes()
    )
    assert not reading.warnings


@pytest.mark.slow
@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "", "NA"], ids=repr)
def test_a_gap_is_a_gap_in_any_form(trained, gap):
    rows = [{"size": gap, "town": "Pisa", "sold": "2024-02-01"}, ROW]
    for source in (rows, pd.DataFrame(rows)):
        assert (
            trained.preparation.read(source).compact.tobytes()
            == trained.origin.compact[1:].tobytes()
        )


def test_every_row_is_answered_and_shown_as_written(trained, write):
    file = write("new.csv", "no,town,size,sold,grade\n007,Bari,1.50,,\n008,NA,?,NA,bad\n")
    reading = trained.preparation.read(file)
    assert {name: cells.to_pylist() for name, cells in next(reading.shown()).items()} == {
        **{"no": ["007", "008"], "town": ["Bari", "NA"], "size": ["1.50", "?"]},
        **{"sold": ["", "NA"], "grade": ["", "bad"]},
    }
    assert reading.compact[:, 1].tolist() == [-1, -1]
    assert "'size' is far outside the training data" in reading.warnings[0]
    assert (
        "2 row(s) of new.csv have a category in column 'town' that was unseen"
        in reading.warnings[1]
    )
    assert "2 row(s) of new.csv have no 'sold'" in reading.warnings[2]
    scored = trained.preparation.read(file, targets=True)
    assert [scored.targets.names[k] for k in scored.targets.codes] == ["bad"]
    assert (len(scored.compact), next(scored.shown())["no"].to_pylist()) == (1, ["008"])


def test_options_and_the_file_itself_outweigh_what_was_stored(trained, write):
    file = write("new.csv", "size,town,sold,mark\n1125.0,Roma,04/03/2024,bad\n")
    reading = trained.preparation.read(file, True, day_first=False, target="mark")
    assert reading.compact.tobytes() == trained.origin.compact[2].tobytes()


def test_several_targets_come_as_numbers(load, write):
    preparation = load("x,a,b\n1,2,3\n4,5,6\n", ["b", "a"]).preparation
    reading = preparation.read(write("new.csv", "7,8,9\n"), targets=True)
    assert (reading.compact.tolist(), reading.targets.tolist()) == ([[7]], [[9, 8]])


@pytest.mark.parametrize("cells", [["1,5", "2,5"], ["Le Mans", "La Paz"]])
def test_a_file_may_have_one_column(load, write, cells):
    table = load(f"x;price\n{cells[0]};1\n{cells[1]};2\n")
    reading = table.preparation.read(write("new.csv", "\n".join(["x", *cells])))
    assert reading.compact.tobytes() == table.origin.compact.tobytes()


def test_a_known_level_is_neither_a_header_nor_a_total(load, write):
    preparation = load("brand,fuel,price\nTotal,gas,1\nEsso,oil,2\n").preparation
    reading = preparation.read(write("new.csv", "Esso,gas\nTotal,oil\n"))
    assert reading.compact.tolist() == [[0, 0], [1, 1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (
            "Size,town\n1,x\n",
            {},
            "'size', 'sold', which training had. Did you mean 'Size' for 'size'?",
        ),
        ("size,town,sold\n1,x,\nbig,x,\n", {}, "'big' in column 'size', line 3 of new.csv, is not"),
        ("size,town,sold\n1,x,soon\n", {}, "'soon' in column 'sold', line 2 of new.csv, is not a"),
        ("size,town,sold\n1e99,x,\n", {}, "too large for float32"),
        ("size,town,sold\n1,x,\n", {"targets": True}, "lacks the column(s) 'grade'"),
        ("size,town,sold\n", {}, "no rows"),
        ("1,2\n", {}, "there must be 5 or 4 or 3"),
        ("1,2\n", {"delimter": ";"}, "Did you mean 'delimiter'?"),
        ([], {}, "no rows"),
        ([[1, 2, 3], [1]], {}, "differ in length"),
        ({"size": [1], "town": []}, {}, "differ in length"),
        (7, {}, "expected a path, a table or a list of rows, got int"),
    ],
)
def test_rows_that_do_not_fit_are_refused(trained, write, source, options, message):
    source = write("new.csv", source) if isinstance(source, str) else source
    with pytest.raises(UserError) as caught:
        trained.preparation.read(source, **options)
    assert message in str(caught.value)


def test_another_unit_is_refused(load):
    preparation = load("mass,price\n1 kg,1\n2 kg,2\n").preparation
    with pytest.raises(UserError, match="is in lb in the input, but in training it was in kg"):
        preparation.read({"mass": "3 lb"})


def test_the_stored_format_is_plain_json(load):
    preparation = load(
        "x,k,d,id,price\n1,a,1970-01-01,7,1\n3,A,1970-01-03,7,2\n2,b,,7,4"
    ).preparation
    stored = json.loads(json.dumps(preparation.to_json()))
    assert preparation_from_json(stored) == preparation
    number, category, date = stored.pop("columns")
    assert stored == {
        **{"kind": "table", "names": ["x", "k", "d", "id", "price"], "header": True},
        **{"targets": ["price"], "labelled": False, "target_decimal": None},
        **{"left_out": [["id", "constant in the training rows"]], "missing": [], "not_missing": []},
    }
    assert number == {
        **{"kind": "number", "name": "x", "fill": 2, "flagged": False, "mean": 0, "scale": 1},
        **{"decimal": None, "unit": "", "lenient": False, "usual": [1, 3]},
    }
    assert category == {
        **{"kind": "category", "name": "k", "levels": ["A", "b"]},
        **{"spellings": [["A", "a"], ["b"]], "case_sensitive": False},
    }
    assert date == {
        **{"kind": "date", "name": "d", "fill": 86400, "flagged": True, "mean": 86400},
        **{"scale": pytest.approx(86400 * (2 / 3) ** 0.5), "timed": False},
        **{"day_first": None, "lenient": False},
    }


def test_a_stored_preparation_loads_and_expands_without_pyarrow(trained):
    script = (
        "import json, sys, numpy; from toolkit.data.preparation import preparation_from_json; "
        "preparation_from_json(json.loads(sys.argv[1])).expand(numpy.zeros((1, 9), 'f')); "
        "print('pyarrow' in sys.modules)"
    )
    stored = json.dumps(trained.preparation.to_json())
    assert subprocess.check_output([sys.executable, "-c", script, stored], text=True) == "False\n"


def test_the_kind_comes_first_in_the_json_that_the_digest_covers(trained):
    stored = trained.preparation.to_json()
    assert {next(iter(each)) for each in (stored, *stored["columns"])} == {"kind"}
