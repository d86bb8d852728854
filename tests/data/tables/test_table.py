import csv
import datetime
import gzip
import io
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.tables.forms import CLEAN
from tests.data.tables.samples import HOUSES
from toolkit import data


@pytest.mark.parametrize("path", ["", "ftp://localhost/t.csv", "~$t.csv", "x" * 300])
def test_a_path_that_names_no_file_is_refused(refused, path):
    assert refused(CLEAN, test_path=path).startswith("test_path: ")


WORDS = ["Roma", "Le Mans", "a,b", 'say "so"', "x;y", "Zürich", "two\nlines", "a|b"]
NAMES = ["size", "Mass [kg]", "a, b", "année", "Body Mass (g)", "x;y"]
CELLS = {
    # Four decimals cannot be mistaken for a group of thousands.
    "number": st.integers(-(10**11), 10**11).map(lambda k: k / 10**4),
    "category": st.sampled_from(WORDS),
    "date": st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)),
}
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t| "),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "newline": st.sampled_from(["\n", "\r\n"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
        "marks": st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("'", ".")]),
        "date": st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y"]),
        "gap": st.sampled_from(["NA", "?", "null", "#N/A"]),
        "case": st.sampled_from([str, str.upper, str.lower]),
        "title": st.sampled_from([[], [["Report"]], [["Report"], []]]),
        "footer": st.sampled_from([[], [[], ["Source: registry"]]]),
        "extra": st.sampled_from(["", "blank row", "header", "columns"]),
        "gzip": st.booleans(),
    }
)


@st.composite
def tables(draw):
    rows, columns = draw(st.integers(3, 9)), {}
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True)):
        cells = CELLS[draw(st.sampled_from(sorted(CELLS)))]
        first = draw(st.lists(cells, min_size=2, max_size=2, unique=True))
        rest = st.lists(cells | st.none(), min_size=rows - 2, max_size=rows - 2)
        columns[name] = draw(st.permutations(first + draw(rest)))
    return columns | {"y": [k + 0.25 for k in range(rows)]}


def spelled(cell, dialect):
    if isinstance(cell, float):
        return f"{cell:,.4f}".translate(dict(zip(b",.", dialect["marks"], strict=True)))
    if isinstance(cell, datetime.date):
        return cell.strftime(dialect["date"])
    return dialect["gap"] if cell is None else dialect["case"](cell)


def saved(columns, dialect):
    rows = [[spelled(cell, dialect) for cell in row] for row in zip(*columns.values(), strict=True)]
    rows[2:2] = {"blank row": [[]], "header": [list(columns)]}.get(dialect["extra"], [])
    rows = [row + [""] * 2 * (dialect["extra"] == "columns") for row in [list(columns), *rows]]
    text, options = io.StringIO(), {key: dialect[key] for key in ("delimiter", "quoting")}
    writer = csv.writer(text, lineterminator=dialect["newline"], **options)
    writer.writerows([*dialect["title"], *rows, *dialect["footer"]])
    content = text.getvalue().encode(dialect["encoding"])
    return gzip.compress(content) if dialect["gzip"] else content


def features(cells):
    known = [cell for cell in cells if cell is not None]
    if isinstance(known[0], str):
        keys = [" ".join((cell or "").lower().split()) for cell in cells]
        return [[key == level for key in keys] for level in sorted(set(keys))]
    flag = [[cell is None for cell in cells]] * (None in cells)
    if isinstance(known[0], float):
        return [[statistics.median(known) if cell is None else cell for cell in cells], *flag]
    start = datetime.date(1970, 1, 1)
    days = np.array(features([cell and float((cell - start).days) for cell in cells])[0])
    weekdays = np.array([(start + datetime.timedelta(int(day))).weekday() for day in days])
    season = [wave(2 * np.pi * days / 365.2425) for wave in (np.sin, np.cos)]
    return [(days - days.mean()) / days.std(), *flag, *season, *(weekdays == k for k in range(7))]


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(tables(), DIALECTS)
def test_a_random_table_survives_a_random_dialect(columns, dialect):
    """The expected features come from the values that the file was made from."""
    plain = {"val_fraction": 0, "test_fraction": 0, "scale_inputs": False, "scale_target": False}
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "table").write_bytes(saved(columns, dialect))
        table = data.table(str(file), "y", cache=False, **plain)
        again = table.preparation.read(file).compact
    expected = [each for name in columns if name != "y" for each in features(columns[name])]
    np.testing.assert_allclose(table.train.inputs, np.array(expected).T, rtol=1e-7, atol=1e-7)
    assert table.train.targets.ravel().tolist() == columns["y"]
    assert again.tobytes() == table.origin.compact.tobytes()
    assert again.tobytes() == table.preparation.read(columns).compact.tobytes()


def test_the_cache_is_read_without_pyarrow_and_heeds_settings(load, here, monkeypatch):
    monkeypatch.setenv("TOOLKIT_CACHE_DIR", str(here / "cache"))
    table = load(HOUSES, cache=True, scale_inputs=True, scale_target=True)
    script = (
        "import sys; from toolkit import data; "
        "table = data.table('t.csv', 'price', val_fraction=0, test_fraction=0); "
        "print(table.digest, {'pyarrow', 'pandas'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == f"{table.digest} set()\n"
    assert load(HOUSES, cache=True, drop=["size"]).train.inputs.shape == (4, 3)
