"""A file as people save it gives the arrays of the clean file, or a message."""

import gzip

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.data.tables.forms import (
    BODY,
    CLEAN,
    FORMS,
    NAMES,
    PARQUET,
    RECORDS,
    ROWS,
    arrays,
    json_lines,
    parquet,
)
from toolkit.data.files import archives


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_equals_the_clean_one(load, form):
    expected, found = load(CLEAN), load(FORMS[form])
    assert found.digest == expected.digest
    again = expected.preparation.read("t.csv").compact
    assert again.tobytes() == expected.origin.compact.tobytes()


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ("latin-1", "read as Windows-1252; data.encoding"),
        ("title", "skipped 2 line(s) above the table, from 'Sales report'; data.skip_rows"),
        ("units row", "line 2 of t.csv, 'm2, day, EUR', is taken for units"),
        ("footer", "skipped 2 line(s) below the table, from line 7, 'Source: the land registry'"),
        ("totals", "line 6 of t.csv, 'Total, 20.5', is taken for totals, and skipped. If it is"),
        ("comment", "skipped 1 line(s) that start with #"),
        ("blank rows", "skipped 4 blank row(s)"),
        ("repeated header", "skipped 1 repeated header row(s)"),
        ("mixed case", "'ROMA' and 'Roma' are one, unless data.case_sensitive=true"),
        ("unit", "size: numbers in m²"),
        ("%d/%m/%Y", "sold: dates with the day first"),
    ],
)
def test_whatever_is_skipped_or_retyped_is_said(load, form, said):
    table = load(FORMS[form])
    assert said in "\n".join(table.notes + table.warnings)


AMBIGUOUS = {
    "mark": ("a;price\n1,250;1\n2,500;2\n", "'1,250' in column 'a', line 2", {"decimal": ","}),
    "header": ("1.25,x\n1.25,1\n2.5,2\n", "line 1 of t.csv, '1.25, x', has both", {"header": True}),
    "cut short": ("a,price\n1.25,1\n2.5,2\n3.", "line 4 of t.csv, '3.', has 1", {"footer_rows": 1}),
    "word": (
        "a,price\n1.25,1\n2.5,2\n7,?!\n",
        "'?!' in column 'price', line 4",
        {"missing": ["?!"]},
    ),
    "delimiter": ("a:price\n1.25:1\n2.5:2\n", "data.delimiter", {"delimiter": ":", "header": True}),
    "encoding": ("a,price\n1.25,1\n2.5,2\n".encode("utf-16-le"), "", {"encoding": "utf-16-le"}),
    "titles": ("by,me,x\n1,2,3\na,b\n1.25,1\n2.5,2\n", "line", {"skip_rows": 2}),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_what_is_ambiguous_names_the_setting_that_decides(load, refused, case):
    content, place, settings = AMBIGUOUS[case]
    message = refused(content, "1")
    assert place in message
    assert f"data.{next(iter(settings))}" in message
    assert arrays(load(content, "1", **settings)) == ([[1.25], [2.5]], [[1], [2]])


REFUSED = {
    "stray": (CLEAN.replace("4.5", "big"), "'big' in column 'size', line 4 of t.csv, is not a num"),
    "stray below gaps": (FORMS["title"].replace("\n4.5", "\n\n,,,\nbig"), "'size', line 8 of"),
    "stray in json": (json_lines(RECORDS).replace("4.5", '"big"'), "'size', line 3 of"),
    "no such day": (CLEAN.replace("02-13", "02-30"), "'2024-02-30' in column 'sold', line 3"),
    "huge": (CLEAN.replace("4.5", "1e999"), "line 4 of t.csv, is too large"),
    "two currencies": ("a,price\n1,$1\n2,€2\n3,3\n4,4\n5,5\n", "'€2' in column 'price', line 3"),
    "long row": (
        CLEAN.replace("30\n", "30,1\n"),
        "line 4 of t.csv, '4.5, Roma, 2024-03-04, 30, 1'",
    ),
    "cut in a word": ("town,a,price\nRoma,1,1\nPisa,2,2\n\nRom", "line 5 of t.csv, 'Rom', has 1"),
    "same name": ("a,a,price\n1,2,3\n", "'a' stands there more than once"),
    "open quote": ('price,a\n1,x\n2,"y\n3,z\n', "opens in line 3 of t.csv is never closed"),
    "only a header": ("a,price\n", "no rows below its header"),
    "empty": ("", "t.csv is empty"),
    "blank": (" \n\n", "t.csv is empty"),
    "one class": ("a,price\n1,x\n2,X\n", "has 1 distinct value(s)"),
    "no target": ("a,price\n1,\n2,NA\n", "no row of t.csv has a value for 'price'"),
    "binary": (bytes(range(256)) * 9, "not a text file"),
    "web page": ("<!DOCTYPE html>\n<p>Not found, sorry", "a web page"),
    "cut workbook": (b"PK\x03\x04\0\0", "damaged or cut short"),
    "cut gzip": (FORMS["gzip"][:-9], "damaged or cut short"),
    "cut parquet": (PARQUET[:-20], "damaged or cut short"),
    "cut json": (json_lines(RECORDS)[:-9], "line 4 of t.csv is cut short"),
    "cut utf-16": (FORMS["utf-16"][:-1], "cut short"),
    "wide": (("1," * 20_000 + "1\n") * 2, "has 20,001 columns, and the limit is 20,000"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_safely_is_refused_with_its_place(refused, case):
    content, message = REFUSED[case]
    assert message in refused(content)


def test_what_unpacks_to_too_much_is_refused(refused, workbook, monkeypatch):
    monkeypatch.setattr(archives, "_BLOCK", 1 << 10)
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1 << 16)
    packed = gzip.compress(CLEAN.encode() * 1000)
    long_text = parquet(pa.table({"a": ["x" * 1000] * 100, "price": range(100)}))
    for content in (packed, long_text, workbook(a=[NAMES, *ROWS * 200])):
        assert "unpacks to more than" in refused(content)


def test_what_cannot_fit_in_memory_is_refused(refused, workbook, monkeypatch):
    monkeypatch.setattr("toolkit.system.memory.free_bytes", lambda: 1 << 20)
    stray_cell = workbook(a=[NAMES, *ROWS, *[[]] * 2000, {"ZZ": 1}])
    assert "whose cells reach to ZZ2006, would take about" in refused(stray_cell)
    monkeypatch.setattr("toolkit.system.memory._NEGLIGIBLE", 0)
    assert "reading t.csv would take about" in refused(CLEAN + BODY * 10_000)


def test_json_lines_with_a_new_key_on_each_line_are_refused(refused):
    lines = "".join(f'{{"price": 1, "key{k}": 2}}\n' for k in range(60_000))
    assert "has 60,001 columns, and the limit is 20,000" in refused(lines)
