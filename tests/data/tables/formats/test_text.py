import pytest

from tests.data.tables.forms import FORMS
from toolkit.data.tables.formats.text import as_utf8


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_large_file_is_read_from_the_disk_to_the_same_effect(load, form, monkeypatch):
    small = load(FORMS[form])
    monkeypatch.setattr("toolkit.data.tables.formats.text._BLOCK", 40)
    large = load(FORMS[form])
    assert (large.digest, large.notes, large.warnings) == (
        small.digest,
        small.notes,
        small.warnings,
    )


@pytest.mark.parametrize(
    ("content", "text", "is_guess"),
    [
        ("€5,Zürich".encode(), "€5,Zürich", False),
        ("€5,città".encode("windows-1252"), "€5,città", True),
        (b"\xef\xbb\xbf\xe9", "é", True),
        (b"\xc3\xa9,\xe9", "Ã©,é", True),
        (b"a\x81", "a\ufffd", True),
        *(("\ufeffé".encode(f"utf-{x}"), "é", False) for x in ("16-le", "16-be", "32-le", "32-be")),
    ],
)
def test_only_what_is_not_unicode_is_taken_for_windows_1252(content, text, is_guess):
    found, notes = as_utf8("t.csv", content, None)
    assert (found.decode(), bool(notes)) == (text, is_guess)
