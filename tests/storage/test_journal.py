import pytest

from toolkit import UserError
from toolkit.storage.journal import journal_lines, last_line, mend_journal, read_journal


def test_a_line_that_is_still_being_written_is_left_for_later(tmp_path):
    file = tmp_path / "metrics.jsonl"
    file.write_text('{"format": 1, "step": 1}\n{"step": 2')
    assert read_journal(file) == ([{"format": 1, "step": 1}], 25)


LINES = [
    b'{"format": 1, "step": 10, "time": 1.0}',
    *(b'{"step": %d, "time": 2.0}' % k for k in (11, 12, 13)),
]


@pytest.mark.parametrize(
    ("place", "text"),
    [
        (0, b"\0\0\0"),
        (1, b'{"step": 11, "ti'),
        (1, b'{"step": 11, "time": "soon"}'),
        (1, b'{"step": 11, "time": NaN}'),
        (1, b'{"step": 11, "tame": 2.0}'),
        (1, b'{"step": 91, "time": 2.0}'),
        (2, b'{"step": 2, "time": 2.0}'),
        (2, b"[" * 100_000),
        (2, b"\xff\xfe"),
        (3, b"[1]"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_mending_sets_aside_the_damaged_line_alone(tmp_path, place, text):
    file = tmp_path / "metrics.jsonl"
    file.write_bytes(b"\n".join([*LINES[:place], text, *LINES[place + 1 :], b""]))
    steps = [step for step in (10, 11, 12, 13) if step != 10 + place]
    assert [line["step"] for line in journal_lines(file)] == steps
    assert last_line(file)[0] == steps[-1]
    assert "had 1 damaged line(s)" in mend_journal(file)
    assert (tmp_path / "metrics.jsonl.damaged-1").read_bytes() == text + b"\n"
    lines = read_journal(file)[0]
    assert ([line["step"] for line in lines], lines[0]["format"]) == (steps, 1)
    assert mend_journal(file) == ""


@pytest.mark.slow
def test_the_last_line_is_found_behind_a_long_stretch_of_damage(tmp_path):
    file = tmp_path / "metrics.jsonl"
    file.write_bytes(LINES[0] + b"\n" + b"lost\n" * 100_000)
    assert last_line(file) == (10, len(LINES[0]) + 1)


def test_a_journal_of_a_newer_format_is_not_mended(tmp_path):
    file = tmp_path / "metrics.jsonl"
    file.write_text('{"format": 2, "step": 1}\nsomething new\n')
    with pytest.raises(UserError, match="has format 2"):
        mend_journal(file)
