"""Writing CSV in which a spreadsheet takes no cell for a formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

_FORMULA = re.compile(r"[\t\r]|\s*[=@+\-＝＠＋－]")
# A number in any notation, or a label of signs alone, has nothing in it to run.
_HARMLESS = re.compile(r" *(?:[+-][$€£]? ?[\d.,' ]+(?:[eE][+-]?\d+)? ?[%$€£]?|[+-]+) *")


def inert(cell: Any) -> Any:
    """The cell, with an apostrophe in front if it is text that would be taken for a formula."""
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell)
    return f"'{cell}" if runs else cell


def as_csv(rows: Iterable[Iterable[Any]], delimiter: str = ",") -> str:
    text = io.StringIO()
    for row in rows:
        # With its usual line ending the writer quotes a cell that holds either half of it.
        csv.writer(text, delimiter=delimiter).writerow(map(inert, row))
        text.seek(text.tell() - 2)
        text.write("\n")
        text.truncate()
    return text.getvalue()
