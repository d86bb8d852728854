import gzip

import numpy as np
import pytest

from toolkit import UserError, data

CLEAN = "size,città,price\n1.5,Roma,10\n,Pisa,20.5\n4.5,Roma,30\n1250.5,,40\n"


@pytest.fixture
def load(write):
    def load(content, target="price", **settings):
        settings = {"val_fraction": 0, "test_fraction": 0, "scale_inputs": False} | settings
        return data.table(str(write("t.csv", content)), target, **settings)

    return load


def test_gaps_are_filled_and_flagged_and_text_becomes_categories(load):
    table = load(CLEAN, scale_target=False)
    # size, size is missing, then città as missing, Pisa, Roma.
    assert table.train.inputs.tolist() == [
        [1.5, 0, 0, 0, 1],
        [4.5, 1, 0, 1, 0],
        [4.5, 0, 0, 0, 1],
        [1250.5, 0, 1, 0, 0],
    ]
    assert table.train.targets.ravel().tolist() == [10, 20.5, 30, 40]
    assert "size: numbers; 1 missing, filled with the median and flagged" in table.notes


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("windows-1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n"),
        "\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("1250.5", '"1,250.5"'),
        CLEAN.replace("\n,Pisa", "\nNA,Pisa").replace(",,40", ",?,40"),
        CLEAN.replace("à", "a\u0300"),
        CLEAN.replace(",10", ",$10").replace(",20.5", ",$ 20.5").replace(",30", ",$30"),
        CLEAN.replace(".5,", ".5\u00a0€,"),
        CLEAN.replace(".5,", ".5%,"),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(load, content):
    found, expected = load(content), load(CLEAN)
    assert (found.digest, found.preparation) == (expected.digest, expected.preparation)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CLEAN, {"target": "prize"}, "target: t.csv has no column 'prize'. Did you mean 'price'?"),
        (CLEAN, {"drop": ["siz"]}, "drop: t.csv has no column 'siz'. Did you mean 'size'?"),
        (CLEAN, {"drop": ["size", "città"]}, "no column is left"),
        (CLEAN, {"target": "città", "task": "regression"}, "regression needs numbers"),
        (CLEAN.replace("4.5", "big"), {}, "'big' in row 3 below the header is not a number"),
        (CLEAN.replace("4.5", "1e999"), {}, "'1e999' in row 3"),
        (CLEAN + "total\n", {}, "line 6 of t.csv has 1 cell"),
        (CLEAN + CLEAN, {}, "row 5 of t.csv repeats the header"),
        ("a;price\n1,250;1\n2,500;2\n", {}, "data.decimal"),
        ("a,a,price\n1,2,3\n", {}, "'a' stands there more than once"),
        ('price,a\n1,x\n2,"y\n3,z\n', {}, "opens in row 2 below the header"),
        ("a,price\n" + "".join(f"1,{k} kg\n" for k in range(30)), {}, "remove their units"),
        ("a,price\n1,$1\n2,€2\n3,3\n4,4\n5,5\n", {}, "'$1' in row 1"),
        (CLEAN, {"delimiter": ";"}, "check data.delimiter"),
        ("a,price\n", {}, "no rows"),
        ("", {}, "is empty"),
        (b"PK\x03\x04\0\0", {}, "not a text file"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "cannot be read"),
    ],
)
def test_what_cannot_be_read_safely_is_refused_with_its_place(load, content, settings, message):
    with pytest.raises(UserError) as caught:
        load(content, **settings)
    assert message in str(caught.value)


def test_rows_without_a_target_are_left_out_with_a_warning(load):
    table = load(CLEAN + "2,Roma,\n")
    assert table.digest == load(CLEAN).digest
    assert table.warnings == ("1 row(s) have no 'price' and are left out.",)


def test_the_task_is_guessed_and_can_be_set(load):
    content = "x,y\n" + "".join(f"{k},{k % 3 * 5}\n" for k in range(12))
    assert load(content, "y").task.classes == ("0", "5", "10")
    assert load(content, "y", task="regression").task.name == "regression"
    assert load(content, "x", categorical=["y"]).train.inputs.shape == (12, 3)


def test_nothing_is_learnt_from_held_out_rows(load):
    def rows(odd):
        return "x,kind,price\n" + "".join(
            odd if k == held else f"{k},{'ab'[k % 2]},{k}.5\n" for k in range(20)
        )

    held = None
    settings = {"test_fraction": 0.05, "scale_inputs": True}
    clean = load(rows(""), **settings)
    held = int(clean.task.predict(clean.test.targets)[0, 0])
    changed = load(rows(",new,1e6\n"), **settings)
    assert (changed.preparation, changed.task) == (clean.preparation, clean.task)
    assert changed.test.inputs[0, 1:].tolist() == [0, 0]
    assert np.isfinite(changed.test.inputs).all()


def test_a_no_break_space_is_a_space(load):
    table = load("town,net\u00a0price\nLe Mans,-$1.5\nLe\u00a0Mans,$-2.5\n", "net price")
    assert table.preparation["columns"][0]["levels"] == ["Le Mans"]
    assert table.task.predict(table.train.targets).ravel().tolist() == [-1.5, -2.5]


@pytest.mark.parametrize("path", ["", "ftp://localhost/t.csv", "~$t.csv", "x" * 300])
def test_a_path_that_names_no_file_is_refused(here, path):
    with pytest.raises(UserError, match=r"^path: "):
        data.table(path, "price")
