"""From the bytes of a delimited file to named columns of text."""

import codecs
import csv
import gzip
import io
import itertools
import os
import re
import unicodedata
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from toolkit.errors import UserError, listing, nearest

HARD_SPACE = "[\u00a0\u202f]"

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Sheet:
    """Cells are text without padding. Rows and columns that are wholly blank are gone."""

    name: str
    columns: dict[str, Any]
    delimiter: str


def read_sheet(path: str, delimiter: str | None) -> Sheet:
    try:
        file = _existing(path)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.", "path") from error
    content = _as_utf8(file)
    if hint := re.match(rb"sep=(.)\r?\n", content):  # Excel's way to name the delimiter.
        delimiter, content = delimiter or hint[1].decode(), content[hint.end() :]
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    delimiter = _chosen(delimiter) if delimiter else max(_DELIMITERS, key=lambda d: _fit(sample, d))
    cells = _parse(file.name, content, delimiter)
    filled = pa.repeat(False, len(cells[0]))
    for column in cells:
        filled = pc.or_(filled, pc.not_equal(column, ""))
    cells = [column.filter(filled) for column in cells]
    cells = [column for column in cells if pc.any(pc.not_equal(column, "")).as_py()]
    if not cells or len(cells[0]) < 2:
        raise UserError(f"{file.name} has no rows below its header.", "path")
    names = [plain_name(column[0].as_py()) for column in cells]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(
            f"the first row of {file.name} must name each column once, but '{twice[0]}' stands "
            f"there more than once: {listing(names, 8)}. Rename the columns, or remove any title "
            "rows above the header.",
            "path",
        )
    return Sheet(file.name, dict(zip(names, (each[1:] for each in cells), strict=True)), delimiter)


def plain_name(name: str) -> str:
    """One spelling for the names that look the same."""
    return re.sub(HARD_SPACE, " ", unicodedata.normalize("NFC", name.strip()))


def _existing(path: str) -> Path:
    if not path or "://" in path:
        raise UserError(f"expected the name of a file on this machine, got '{path}'.", "path")
    file = Path(os.path.expanduser(path))  # noqa: PTH111  # Path's own raises on ~$book.csv.
    if file.is_dir():
        raise UserError(f"{path} is a folder. Name a CSV file in it.", "path")
    if not file.exists():
        siblings = [each.name for each in file.parent.iterdir()] if file.parent.is_dir() else []
        match = nearest(file.name, siblings)
        hint = (
            f"Did you mean '{file.with_name(match)}'?" if match else f"Paths start at {Path.cwd()}."
        )
        raise UserError(f"there is no file '{path}'. {hint}", "path")
    return file


def _as_utf8(file: Path) -> bytes:
    try:
        content = file.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            content = content.decode("utf-16").encode()
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UserError(f"{file.name} cannot be read: {error}.", "path") from error
    content = content.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a")
    if not content.strip():
        raise UserError(f"{file.name} is empty.", "path")
    if b"\0" in content[:_SAMPLE_BYTES]:
        raise UserError(f"{file.name} is not a text file. Save the table as CSV.", "path")
    try:
        content.decode()
    except UnicodeDecodeError:
        content = content.decode("windows-1252", errors="replace").encode()
    return content


def _chosen(delimiter: str) -> str:
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if len(delimiter.encode()) != 1:
        raise UserError(f"expected one ASCII character, or tab, got {delimiter!r}.", "delimiter")
    return delimiter


def _rows(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)


def _fit(sample: str, delimiter: str) -> tuple[bool, int, int]:
    """How well a delimiter cuts the first rows into equally many cells."""
    try:
        widths = [
            len(row) for row in itertools.islice(_rows(sample, delimiter), _SAMPLE_ROWS) if row
        ]
    except csv.Error:
        return False, 0, 0
    width, rows = Counter(widths).most_common(1)[0]
    return width > 1, rows, width


def _parse(name: str, content: bytes, delimiter: str) -> list[Any]:
    def on_odd_row(row: Any) -> str:
        return "error" if row.text.strip(f"{delimiter} \t") else "skip"

    content = content.lstrip(b"\r\n")
    content += b"" if content.endswith((b"\n", b"\r")) else b"\n"
    width = content[:_SAMPLE_BYTES].splitlines()[0].count(delimiter.encode())
    # A line break inside a quoted name can hide columns from that count, hence the spare names.
    as_text = {f"f{k}": pa.string() for k in range(width + 1000)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_odd_row
            ),
            pyarrow.csv.ConvertOptions(column_types=as_text, check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise UserError(_ragged(name, content, delimiter) or f"{name}: {error}", "path") from error
    # PyArrow takes all that follows an unclosed quote in the last column as one cell.
    if table.columns[-1][-1].as_py().endswith(("\n", "\r")) and not content.rstrip().endswith(b'"'):
        raise UserError(
            f"a quote that opens in row {len(table) - 1} below the header of {name} is never "
            "closed. Close it or remove it.",
            "path",
        )
    return [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]


def _ragged(name: str, content: bytes, delimiter: str) -> str | None:
    reader, width = _rows(content.decode(), delimiter), 0
    try:
        for row in reader:
            width = width or len(row)
            if len(row) != width and "".join(row).strip():
                return (
                    f"line {reader.line_num} of {name} has {len(row)} cell(s), but its first line "
                    f"has {width}. Remove any title or footer rows and quote cells that hold "
                    f"{delimiter!r}, or name the right delimiter with data.delimiter."
                )
    except csv.Error:
        return f"a quote that opens before line {reader.line_num} of {name} is never closed."
    return None
