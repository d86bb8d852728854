"""Choosing the reader for a table, by the content of its file."""

import os
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from toolkit.data.files.paths import existing, read_file
from toolkit.data.rules import is_first_version
from toolkit.data.tables.formats.delimited import read_delimited
from toolkit.data.tables.formats.in_memory import from_memory
from toolkit.data.tables.formats.text import Content, Mapped, as_utf8, mapped
from toolkit.data.tables.sheet import ReaderOptions, Sheet, require_room_to_read
from toolkit.errors import UserError

# The signatures: how the content of each format starts.
_WORKBOOK = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0")
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x15-\x19]")
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*["}]')
_ARFF = re.compile(rb"(\s|%.*\n)*+@relation\s", re.IGNORECASE)
# A label and index:value pairs on each line. One pair of the form 12:30 may be a time.
_LIBSVM = re.compile(
    rb"(\s|#.*\n|[+-]?[\d.]+ *\r?\n)*+[+-]?[\d.e+-]+( +qid:\d+)?(?![ \t]+\d\d?:[0-5]\d\s*\n)"
    rb"([ \t]+\d+:[\d.eE+-]+)+[ \t]*(#.*)?\r?(\n|$)"
)
_MARKUP = re.compile(rb"\s*<(!doctype|html|\?xml)", re.IGNORECASE)


def read_sheet(source: Any, options: ReaderOptions) -> Sheet:
    """Read a table of any format from a path, or take one from memory."""
    if isinstance(source, str | os.PathLike):
        sheet = _read_file(existing(source), options)
        pa.default_memory_pool().release_unused()
    else:
        sheet = from_memory(source, options.dialect)
    if not len(sheet):
        raise UserError(f"{sheet.name} has no rows.")
    return sheet


def _read_file(file: Path, options: ReaderOptions) -> Sheet:
    """Hand a file to the reader of its format. Delimited text is what no signature matches.

    A reader is imported only when it is needed, since its library takes time to load.
    """
    name, encoding = file.name, options.dialect.encoding
    require_room_to_read(name, 2 * file.stat().st_size)

    content = (None if encoding else mapped(file)) or read_file(file)
    is_mapped = isinstance(content, Mapped)

    def reread() -> Content:
        return Mapped.of(file) if is_mapped else as_utf8(name, read_file(file), encoding)[0]

    if _PARQUET.match(content):
        from toolkit.data.tables.formats.parquet import read_parquet

        return read_parquet(name, content[:], options)
    if _WORKBOOK.match(content):
        from toolkit.data.tables.formats.workbooks import read_workbook

        return read_workbook(name, content[:], options)
    content, notes = as_utf8(name, content, encoding)
    if _MARKUP.match(content):
        raise UserError(f"{name} is a web page or XML, not a table. Save the table as CSV.")
    if _JSON.match(content):
        from toolkit.data.tables.formats.json_lines import read_json

        sheet = read_json(name, content[:], options)
    elif _ARFF.match(content):
        from toolkit.data.tables.formats.arff import read_arff

        sheet = read_arff(name, content[:], options)
    elif _LIBSVM.match(content) and not (options.dialect.delimiter or is_first_version()):
        from toolkit.data.tables.formats.libsvm import read_libsvm

        sheet = read_libsvm(name, content[:], options)
    else:
        sheet = read_delimited(name, content, options, reread)
    sheet.notes[:0] = notes
    return sheet
